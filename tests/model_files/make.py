"""Write the kept files of a format that is not yet released: python -m tests.model_files.make"""

import json
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from scipy.special import expit

import invarep
from invarep.models.file import FORMAT
from tests.samples import output


def table(n, rng):
    a, b, c = rng.normal(size=(3, n)).round(3)
    s = (rng.random(n) < expit(2 * a)).astype(int)
    columns = {
        "a": a,
        "b": np.where(rng.random(n) < 0.1, np.nan, b),
        "c": (c * (1 + 2 * s) + np.sign(c) * s).round(3),
        "income": np.exp(10 + 2 * b).round(),
        "job": rng.choice(["nurse", "café", "clerk"], n),
        "owner": a + rng.normal(size=n) > 0,
        "since": [date(2021, 1, 1) + timedelta(int(days)) for days in rng.integers(500, size=n)],
        "p": expit(a + b).round(3),
        "points": (600 + 40 * (a + b)).round(),
    }
    return pl.DataFrame(columns, nan_to_null=True), a + b + rng.logistic(size=n), s


def clumps(n, rng):
    """Groups that differ within each of several clusters, and in a column with ties."""
    s, cluster = rng.integers(2, size=n), rng.integers(6, size=n)
    points = 3 * rng.normal(size=(6, 2, 2))[cluster, s] + 0.3 * rng.normal(size=(n, 2))
    return pl.DataFrame({"a": points[:, 0], "c": points[:, 1], "p": rng.poisson(0.3 + s)}), s


def overlapping(n, rng):
    """Groups that differ in spread alone, and so are often mistaken for each other."""
    s = rng.integers(2, size=n)
    return pl.DataFrame(rng.normal(size=(n, 3)) * (1 + s[:, None]), ["a", "c", "p"]), s


def models(X, worth, s, rng):
    y, small = np.where(worth > 0, "yes", "no"), {"n_features": 8}
    mixed, kinds, numbers = X.drop("p", "points"), X["job", "owner"], X["a", "c", "p"]
    trees = LGBMClassifier(n_estimators=3, num_leaves=4, verbose=-1)

    def fit(estimator, X=mixed, y=y):
        return estimator.fit(X, y, sensitive_features=s)

    def erase(X, s):
        return invarep.ConceptEraser(1).fit(X, sensitive_features=s)

    return {
        "kernel-encoder": fit(invarep.KernelEncoder(**small)),
        "kernel-encoder-exact": fit(invarep.KernelEncoder(kernel="exact"), kinds),
        "invariant-encoder": fit(invarep.InvariantEncoder(**small)),
        "invariant-encoder-continuous": fit(invarep.InvariantEncoder(0, **small), y=None),
        "fair-regressor": fit(invarep.FairRegressor(**small), y=worth),
        "fair-classifier": fit(invarep.FairClassifier(min_ratio=0.8, **small)),
        "fair-classifier-odds": fit(invarep.FairClassifier(criterion="equalized_odds", **small)),
        "fair-classifier-trees": fit(invarep.FairClassifier(estimator=trees)),
        "fair-classifier-points": fit(
            invarep.FairClassifier(estimator=trees, base_score="points"), X
        ),
        "fair-scorecard": fit(invarep.FairScorecard(0.1, monotonic_cst={"a": 1})),
        "concept-eraser-clumps": erase(*clumps(1_500, rng)),
        "concept-eraser-overlapping": erase(*overlapping(3_000, rng)),
        "concept-eraser-within-classes": fit(
            invarep.ConceptEraser(1, criterion="equalized_odds"), numbers
        ),
        "concept-eraser-narrowed-and-adapted": invarep.ConceptEraser()
        .fit(numbers[:600], sensitive_features=s[:600])
        .adapt(numbers[100:300] * 2, sensitive_features=[2] * 200),
    }


def main():
    warnings.simplefilter("ignore", invarep.InvarepWarning)
    folder, rng = Path(__file__).with_name(f"format-{FORMAT}"), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    table(12, rng)[0].write_csv(folder / "rows.csv")
    rows = pl.read_csv(folder / "rows.csv", try_parse_dates=True)
    for name, model in models(*table(1_500, rng), rng).items():
        invarep.save(model, folder / f"{name}.invarep")
        classes = np.array(getattr(model, "classes_", [])).tolist()
        expected = {"classes": classes, "output": output(model, rows).round(7).tolist()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
