"""The encoders beside LEACE and CorrelationRemover: means over three splits' test rows."""

from collections import defaultdict

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from fairlearn.preprocessing import CorrelationRemover
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import splits
from benchmarks.measuring import header, row, timed
from benchmarks.peers import for_trees
from benchmarks.targets import logistic, probed, trees
from invarep import InvariantEncoder, KernelEncoder


def run(folder):
    header(
        *("data", "method", "columns", "accuracy", "accuracy, not retrained"),
        *("linear probe AUC", "best probe AUC", "best probe accuracy", "fit, s"),
    )
    for data, split_of, learner in (
        ("Adult", splits.adult, trees),
        ("reviews", splits.reviews, logistic),
    ):
        results = defaultdict(list)
        for seed in splits.SEEDS:
            for name, figures in compare(split_of(folder, seed), learner):
                results[name].append(figures)
        for name, figures in results.items():
            width, *scores, seconds = np.mean(figures, axis=0)
            scores = ["" if np.isnan(score) else f"{score:.3f}" for score in scores]
            row(data, name, f"{width:.0f}", *scores, f"{seconds:.2f}")


def compare(split, learner):
    """The learner sees the validation rows' z if there are any, and else the training rows'."""
    parts = split.train, split.validation or split.train, split.test
    (train, taught, test), arrays = parts, as_arrays(parts)
    original = learner().fit(arrays[1], taught.y.to_numpy())
    for name, method, keeps_columns in METHODS:
        inputs = arrays if keeps_columns else [part.X for part in parts]
        encode, seconds = timed(method, inputs[0], train.y, train.s)
        z_taught, z = encode(inputs[1], taught.s), encode(inputs[2], test.s)
        accuracy = learner().fit(z_taught, taught.y.to_numpy()).score(z, test.y.to_numpy())
        as_it_was = original.score(z, test.y.to_numpy()) if keeps_columns else np.nan
        z_train = encode(inputs[0], train.s)
        found, linear = probed(split, z_train, z), linear_probe(z_train, train.s, z, test.s)
        yield name, [z.shape[1], accuracy, as_it_was, linear, found.auc, found.accuracy, seconds]


def linear_probe(z_train, s_train, z, s):
    """Fitted on the rows that the method saw, which is what LEACE promises to defeat."""
    p = logistic().fit(z_train, s_train.to_numpy()).predict_proba(z)
    return roc_auc_score(one_hot(s), p)


def as_arrays(parts):
    """Embeddings without their dead columns; a table one-hot and standardised.

    Rare levels are pooled. A column of zeros would show a linear method's correction in the clear.
    """
    if isinstance(parts[0].X, np.ndarray):
        is_alive = parts[0].X.std(axis=0) > 1e-6
        return [part.X[:, is_alive].astype(float) for part in parts]
    frames = for_trees(*(part.X for part in parts))
    text = list(frames[0].select_dtypes("category"))
    levels = OneHotEncoder(min_frequency=0.01, handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((levels, text), remainder="passthrough")
    return list(map(make_pipeline(columns, StandardScaler()).fit(frames[0]).transform, frames))


def one_hot(s):
    return pd.get_dummies(s.to_numpy()).to_numpy(float)


def raw(X, y, s):
    return lambda X, s: X


def leace(X, y, s):
    eraser = LeaceEraser.fit(torch.from_numpy(X), torch.tensor(one_hot(s)))
    return lambda X, s: eraser(torch.from_numpy(X)).numpy()


def correlation_remover(X, y, s):
    """The only one here that needs s for new rows."""
    remover = CorrelationRemover(sensitive_feature_ids=list(range(s.n_unique())))
    remover.fit(np.hstack([one_hot(s), X]))
    return lambda X, s: remover.transform(np.hstack([one_hot(s), X]))


def ours(encoder, *, supervised=True):
    def method(X, y, s):
        encoder.fit(X, y if supervised else None, sensitive_features=s)
        return lambda X, s: encoder.transform(X)

    return method


METHODS = [
    ("raw features", raw, True),
    ("LEACE", leace, True),
    ("CorrelationRemover", correlation_remover, True),
    ("KernelEncoder(tau=1)", ours(KernelEncoder(tau=1)), False),
    ("InvariantEncoder", ours(InvariantEncoder()), False),
    ("InvariantEncoder, no y", ours(InvariantEncoder(), supervised=False), False),
]
