"""FairClassifier's predictions beside HistGradientBoostingClassifier's, on Adult."""

from functools import partial

import numpy as np

from benchmarks import splits
from benchmarks.measuring import against_target, race, targets_header
from benchmarks.peers import for_trees
from benchmarks.targets import trees
from invarep import FairClassifier


def run(folder):
    train = splits.adult(folder, 0).train
    (frame,), y = for_trees(train.X), train.y.to_numpy()
    coded = np.flatnonzero(frame.dtypes == "category")
    array = frame.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(float)
    million = np.resize(np.arange(len(y)), 1_000_000)
    targets_header()
    for kind, X, marks in (
        ("pandas frame", frame, {}),
        ("array", array, {"categorical_features": coded}),
    ):
        ours = FairClassifier(**marks).fit(X, y, sensitive_features=train.s)
        theirs = trees().set_params(**marks).fit(X, y)
        for size, index, rounds, most in (
            ("one row", [0], 200, 2),
            ("a million rows", million, 3, np.inf),
        ):
            rows = X.take(index, axis=0)
            a, b = race(partial(ours.predict, rows), partial(theirs.predict, rows), rounds=rounds)
            measured = f"{a * 1000:,.1f} ms; trees {b * 1000:,.1f} ms"
            against_target(f"{size}, {kind}", measured, a / b, most=most)
