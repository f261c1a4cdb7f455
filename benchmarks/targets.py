"""What the estimators must reach on public data with default settings.

The quality benchmark judges each figure against its bound.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import OrdinalEncoder

from benchmarks import splits
from invarep import FairClassifier, FairRegressor, InvariantEncoder, KernelEncoder, audit, leakage


@dataclass(frozen=True)
class Bound:
    least: float = -np.inf
    most: float = np.inf

    def holds(self, value):
        return self.least <= value <= self.most

    def __str__(self):
        return f"at most {self.most}" if self.most < np.inf else f"at least {self.least}"


@dataclass(frozen=True)
class Target:
    name: str
    split: Callable
    figures: Callable
    bounds: dict

    def measure(self, folder):
        runs = [self.figures(self.split(folder, seed)) for seed in splits.SEEDS]
        return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def trees(n_classes=2):
    """Unregularised, they diverge on a class of a few rows, whatever the features.

    Early stopping refuses a class of one row, so with many classes they get fewer rounds instead.
    """
    steadied = {"l2_regularization": 1, "max_iter": 30} if n_classes > 2 else {}
    return HistGradientBoostingClassifier(random_state=0, **steadied)


def logistic():
    return LogisticRegression(max_iter=1000)


def fitted(estimator, split):
    train = split.train
    return estimator.fit(train.X, train.y, sensitive_features=train.s)


def audited(predicted, test, **options):
    found = audit(test.y, predicted, sensitive_features=test.s, **options)
    return {found.utility_name: found.utility, "gap": found.gap}


def threshold_on_z(split, **parameters):
    encoder = fitted(KernelEncoder(tau=0, **parameters), split)
    z, y = encoder.transform(split.validation.X)[:, 0], split.validation.y.to_numpy() == ">50K"
    order = np.argsort(z)
    threshold = z[order][np.cumsum(1 - 2 * y[order]).argmax()]
    predicted = encoder.transform(split.test.X)[:, 0] > threshold
    return {"accuracy": np.mean(predicted == (split.test.y.to_numpy() == ">50K"))}


def classifier(split, *, least_test_rows=30, **parameters):
    model = fitted(FairClassifier(**parameters), split)
    options = {"criterion": model.criterion, "min_group_size": least_test_rows}
    return audited(model.predict(split.test.X), split.test, **options)


def classifier_on_trees(split):
    """With boosted trees' probabilities as the base score, out of fold for the training rows."""
    train, test = split.train, split.test
    text = [not dtype.is_numeric() for dtype in train.X.dtypes]
    coder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    X, new = train.X.to_numpy(), test.X.to_numpy()
    X[:, text], new[:, text] = coder.fit_transform(X[:, text]), coder.transform(new[:, text])
    base, y = trees().set_params(categorical_features=text), train.y.to_numpy()
    p_train = cross_val_predict(base, X, y, method="predict_proba")[:, 1]
    p_test = base.fit(X, y).predict_proba(new)[:, 1]
    train, test = (
        replace(r, X=r.X.with_columns(p=p)) for r, p in ((train, p_train), (test, p_test))
    )
    return classifier(splits.Split(train, test), base_score="p")


def probed(split, z_train, z_test, criterion="demographic_parity"):
    """The probes learn from the training rows' z too, and are scored on the test rows."""
    train, test = split.train, split.test
    return leakage(
        np.vstack([z_train, z_test]),
        sensitive_features=pl.concat([train.s, test.s]),
        y=pl.concat([train.y, test.y]),
        fitted_rows=np.arange(len(z_train) + len(z_test)) < len(z_train),
        criterion=criterion,
        max_rows=10_000,
    )


def trees_on_z(split, **parameters):
    """Boosted trees for the target, trained on the validation rows."""
    encoder = fitted(InvariantEncoder(**parameters), split)
    taught, test = split.validation, split.test
    z_train, z_taught, z = (encoder.transform(part.X) for part in (split.train, taught, test))
    predicted = trees(taught.y.n_unique()).fit(z_taught, taught.y.to_numpy()).predict(z)
    figures = audited(predicted, test, criterion=encoder.criterion)
    return figures | {"best probe AUC": probed(split, z_train, z, encoder.criterion).auc}


def line_on_z(split):
    encoder = fitted(InvariantEncoder(max_leakage=0.55), split)
    z_train, z = encoder.transform(split.train.X), encoder.transform(split.test.X)
    r2 = LinearRegression().fit(z_train, split.train.y).score(z, split.test.y)
    return {"r2": r2, "rank correlation": probed(split, z_train, z).rank_correlation}


def regressor(split):
    model, test = fitted(FairRegressor(), split), split.test
    found = audit(test.y, model.predict(test.X), sensitive_features=test.s)
    return {"r2": found.utility, "gap": found.gap, "gap less floor": found.gap - found.noise_floor}


def keeps(least, leaks, name="accuracy"):
    return {name: Bound(least=least)} | {key: Bound(most=most) for key, most in leaks.items()}


adult, odds = splits.adult, {"criterion": "equalized_odds"}
by_race_and_sex = partial(adult, sensitive=["race", "sex"])
occupation = partial(adult, target="occupation")

# fmt: off
TARGETS = [
    Target("KernelEncoder(tau=0), Adult", adult, threshold_on_z, keeps(0.868, {})),
    Target("FairClassifier(None), Adult", adult, partial(classifier, max_gap=None),
           keeps(0.868, {})),
    Target("FairClassifier(0.1), Adult", adult, partial(classifier, max_gap=0.1),
           keeps(0.865, {"gap": 0.11})),
    Target("FairClassifier(0.05), Adult", adult, partial(classifier, max_gap=0.05),
           keeps(0.857, {"gap": 0.06})),
    Target("FairClassifier(0.02), Adult", adult, classifier, keeps(0.850, {"gap": 0.03})),
    Target("FairClassifier(0.02), Adult, base score", adult, classifier_on_trees,
           keeps(0.850, {"gap": 0.03})),
    Target("FairClassifier(0.05), Adult, race and sex", by_race_and_sex,
           partial(classifier, max_gap=0.05, least_test_rows=150), keeps(0.843, {"gap": 0.075})),
    Target("FairClassifier(0.02), Adult, equalized odds", adult, partial(classifier, **odds),
           keeps(0.865, {"gap": 0.05})),
    Target("FairClassifier(0.02), Adult's occupation", occupation, classifier,
           keeps(0.295, {"gap": 0.035})),
    Target("InvariantEncoder, Adult, equalized odds", adult, partial(trees_on_z, **odds),
           keeps(0.86, {"gap": 0.055})),
    Target("InvariantEncoder at 0.55, communities", splits.communities, line_on_z,
           keeps(0.25, {"rank correlation": 0.15}, "r2")),
    Target("FairRegressor(0.05), law", splits.law, regressor,
           keeps(0.02, {"gap less floor": 0.05}, "r2")),
]
# fmt: on
