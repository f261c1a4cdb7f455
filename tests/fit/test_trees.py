import numpy as np
import pytest

from invarep.fit.trees import forest_of

lightgbm = pytest.importorskip("lightgbm")


def table(n, seed):
    """A column with blanks, a category with blanks, whole numbers, and a column without blanks."""
    rng = np.random.default_rng(seed)
    x = np.c_[
        rng.normal(size=n), rng.integers(0, 40, n), rng.integers(-3, 4, n), rng.normal(size=n)
    ]
    x[:, :2][rng.random((n, 2)) < 0.1] = np.nan
    return x, np.nan_to_num(x[:, 0], nan=2) + np.nan_to_num(x[:, 1]) % 3 + x[:, 2] * x[:, 3]


@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (2, {}),
        (3, {}),
        (2, {"num_leaves": 100, "min_child_samples": 2, "n_estimators": 60}),
        (2, {"min_child_samples": 10**6}),
        (2, {"use_missing": False}),
        (2, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        (3, {"boosting_type": "dart", "objective": "multiclassova"}),
    ],
)
def test_a_forest_gives_what_lightgbm_gives(n_classes, parameters):
    x, worth = table(1500, 0)
    model = lightgbm.LGBMClassifier(**{"n_estimators": 10, "n_jobs": 1, "verbose": -1} | parameters)
    model.fit(x, np.digitize(worth, [0, 2][: n_classes - 1]), categorical_feature=[1])
    new, _ = table(500, 1)
    new[:20, 3], new[20:30, 0], new[30:40, 3], new[40:50, 1] = np.nan, np.inf, -np.inf, 77
    rows = np.vstack([x, new])
    expected = model.booster_.predict(rows, raw_score=True).reshape(len(rows), -1)
    np.testing.assert_allclose(forest_of(model.booster_, np.zeros(4))(rows), expected, atol=1e-12)
