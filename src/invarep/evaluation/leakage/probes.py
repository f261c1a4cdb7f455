"""Models that try to read a sensitive column from a representation, scored on held-out rows."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from invarep._typing import Array, Label
from invarep.metrics.intervals import critical_value

N_FOLDS = 3
ENOUGH_HELD_OUT = 3000
"""Further folds are fitted only until this many rows were scored: an AUC is then within 0.02."""

VALIDATION_SHARE = 0.2
PATIENCE = 8
"""Rounds or epochs without a better validation loss before a probe stops."""

MAX_ROUNDS = 200

WIDE = 64
"""Past this many columns, the trees use coarser bins to stay quick."""


@dataclass(frozen=True)
class ProbeScore:
    """How well one probe reads one attribute.

    A categorical attribute has `auc` (the mean over groups of one against the rest; chance is
    0.5) and `accuracy`. A continuous one has `r2` and `rank_correlation` (chance is 0).
    """

    probe: str
    attribute: str
    within: Label | None  # the class whose rows were probed, under a conditional criterion
    chance_margin: float  # AUC or rank correlation exceeds chance by this 1 time in 40, by luck
    auc: float | None = None
    accuracy: float | None = None
    chance_accuracy: float | None = None  # the largest group's share
    r2: float | None = None
    rank_correlation: float | None = None

    @property
    def strength(self) -> float:
        """From 0 at chance to 1, for either kind of attribute."""
        return 2 * self.auc - 1 if self.auc is not None else self.rank_correlation or 0.0


def run_probes(
    Z: Array, s: Array, attribute: str, within: Label | None, seed: int
) -> Iterator[ProbeScore]:
    """Score each probe. `s` holds floats, or group codes from 0 with ten rows or more of each."""
    categorical = _is_categorical(s)
    splitter = (StratifiedKFold if categorical else KFold)(N_FOLDS, shuffle=True, random_state=seed)
    folds = list(islice(splitter.split(Z, s), -(-ENOUGH_HELD_OUT * N_FOLDS // len(s))))
    if not categorical:
        s = StandardScaler().fit_transform(s[:, None])[:, 0]
    inputs = [StandardScaler().fit(Z[train]).transform(Z).astype(np.float32) for train, _ in folds]
    margin = _chance_margin(np.concatenate([s[test] for _, test in folds]))
    for name, fit in PROBES.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            scores = [
                _score(_predict(fit(x[train], s[train], seed), x[test]), s[test])
                for x, (train, test) in zip(inputs, folds, strict=True)
            ]
        means = {key: float(np.mean([score[key] for score in scores])) for key in scores[0]}
        yield ProbeScore(name, attribute, within, margin, **means)


def _linear(x: Array, s: Array, seed: int) -> Any:
    if not _is_categorical(s):
        return RidgeCV(np.logspace(-3, 5, 9)).fit(x.astype(np.float64), s)
    x_fit, x_check, s_fit, s_check = _inner_split(x, s, seed)
    C = min((0.01, 1.0, 100.0), key=lambda C: _loss(_logistic(x_fit, s_fit, C), x_check, s_check))
    return _logistic(x, s, C)


def _logistic(x: Array, s: Array, C: float) -> Any:
    # A weight of C on every row equals the parameter C, which scikit-learn 1.10 deprecates.
    return LogisticRegression().fit(x, s, sample_weight=np.full(len(s), C))


def _trees(x: Array, s: Array, seed: int) -> Any:
    kind = HistGradientBoostingClassifier if _is_categorical(s) else HistGradientBoostingRegressor
    return kind(
        learning_rate=0.15,
        max_iter=MAX_ROUNDS,
        max_leaf_nodes=15,
        max_bins=255 if x.shape[1] <= WIDE else 31,
        l2_regularization=1.0,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        tol=1e-4,
        random_state=seed,
    ).fit(x, s)


def _mlp(x: Array, s: Array, seed: int) -> Any:
    """Stop on the loss: scikit-learn stops on accuracy, which a small group barely moves."""
    x_fit, x_check, s_fit, s_check = _inner_split(x, s, seed)
    model = (MLPClassifier if _is_categorical(s) else MLPRegressor)(
        hidden_layer_sizes=(64, 32),
        learning_rate_init=5e-3,
        batch_size=int(np.clip(len(s_fit) // 16, 1, 256)),
        random_state=np.random.RandomState(seed),
    )
    classes = {"classes": np.unique(s)} if _is_categorical(s) else {}
    best, best_loss, best_epoch = model, np.inf, 0
    for epoch in range(MAX_ROUNDS):
        loss = _loss(model.partial_fit(x_fit, s_fit, **classes), x_check, s_check)
        if loss < best_loss - 1e-4:
            best, best_loss, best_epoch = deepcopy(model), loss, epoch
        elif epoch - best_epoch >= PATIENCE:
            break
    return best


PROBES: dict[str, Callable[[Array, Array, int], Any]] = {
    "linear": _linear,
    "boosted trees": _trees,
    "MLP": _mlp,
}


def _is_categorical(s: Array) -> bool:
    return s.dtype.kind == "i"


def _inner_split(x: Array, s: Array, seed: int) -> list[Array]:
    groups = s if _is_categorical(s) else None
    return train_test_split(x, s, test_size=VALIDATION_SHARE, stratify=groups, random_state=seed)


def _predict(model: Any, x: Array) -> Array:
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def _loss(model: Any, x: Array, s: Array) -> float:
    predicted = _predict(model, x)
    if _is_categorical(s):
        return float(-np.log(predicted[np.arange(len(s)), s] + 1e-12).mean())
    return float(np.mean((predicted - s) ** 2))


def _score(predicted: Array, s: Array) -> dict[str, float]:
    if not _is_categorical(s):
        r2 = 1 - np.mean((predicted - s) ** 2) / s.var() if np.ptp(s) > 0 else 0.0
        return {"r2": float(r2), "rank_correlation": correlation(rankdata(predicted), rankdata(s))}
    sizes = np.bincount(s)
    return {
        "auc": float(roc_auc_score(s[:, None] == np.arange(len(sizes)), predicted)),
        "accuracy": float(np.mean(predicted.argmax(axis=1) == s)),
        "chance_accuracy": float(sizes.max() / len(s)),
    }


def correlation(a: Array, b: Array) -> float:
    """Pearson's correlation, and 0 where either side is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0


def _chance_margin(s: Array) -> float:
    if not _is_categorical(s):
        return critical_value() / (len(s) - 1) ** 0.5
    sizes = np.bincount(s)
    variances = (len(s) + 1) / (12 * sizes * (len(s) - sizes))
    # Of the groups' AUCs one is tied to the others: two groups have the same one.
    return critical_value() * float(np.sqrt(variances.mean() / (len(sizes) - 1)))
