import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from invarep import FairClassifier, FairRegressor, InvariantEncoder, KernelEncoder
from invarep.metrics import demographic_parity_gap
from tests.samples import ESTIMATORS, biased, output, small

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def groups_for(X, weights=None):
    """An attribute that follows from a row's contents, so that repeating a row repeats it."""
    try:
        first = np.nan_to_num(np.asarray(X).real.astype(float)[:, 0])
    except (TypeError, ValueError, IndexError, NotImplementedError):
        return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2
    counted = first[np.asarray(weights) > 0] if np.shape(weights) == first.shape else first
    return np.searchsorted(np.unique(counted), first) % 2


class Supplied:
    """The checks cannot pass `sensitive_features`, so these subclasses make it up."""

    def fit(self, X, y=None, sample_weight=None):
        s = groups_for(X, None if sample_weight is None else np.asarray(sample_weight))
        return super().fit(X, y, sensitive_features=s, sample_weight=sample_weight)


class CheckedKernelEncoder(Supplied, KernelEncoder):
    def partial_fit(self, X, y):
        return super().partial_fit(X, y, sensitive_features=groups_for(X))


class CheckedInvariantEncoder(Supplied, InvariantEncoder): ...


class CheckedClassifier(Supplied, FairClassifier): ...


class CheckedRegressor(Supplied, FairRegressor): ...


CHECKED = [CheckedKernelEncoder, CheckedInvariantEncoder, CheckedClassifier, CheckedRegressor]


def expected_failures(estimator):
    failures = {
        "check_sample_weight_equivalence_on_sparse_data": "scikit-learn 1.6 runs this on "
        "estimators that refuse sparse input too."
    }
    if estimator.regularization == "auto":
        failures["check_sample_weight_equivalence_on_dense_data"] = (
            "Repeating rows moves them between the folds that choose gamma. The check passes "
            "with gamma given."
        )
    if isinstance(estimator, InvariantEncoder):
        for name in ("check_sample_weights_shape", "check_sample_weights_not_overwritten"):
            failures[name] = "Its target is the made-up attribute, which only a constant hides."
    return failures


@parametrize_with_checks(
    [
        kind(n_features=32, min_group_size=1, **given)
        for kind in CHECKED
        for given in ({}, {"regularization": 1e-2, "dtype": "float64"})
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", [KernelEncoder, InvariantEncoder])
def test_an_encoder_in_a_pipeline_under_grid_search(kind, routing):
    X, y, s = biased(600)
    pipeline = Pipeline([("encode", small(kind)), ("classify", LogisticRegression())])
    search = GridSearchCV(pipeline, {"encode__tau": [1, 0]}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, **{"sensitive_features" if routing else "encode__sensitive_features": s})
    assert search.best_params_ == {"encode__tau": 0}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", [FairClassifier, FairRegressor])
def test_a_predictor_in_a_pipeline_under_grid_search(kind, routing):
    X, y, s = biased(600)
    pipeline = Pipeline([("scale", StandardScaler()), ("predict", small(kind))])
    search = GridSearchCV(pipeline, {"predict__max_gap": [0, None]}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, **{"sensitive_features" if routing else "predict__sensitive_features": s})
    assert search.best_params_ == {"predict__max_gap": None}


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", [KernelEncoder, InvariantEncoder])
def test_set_output_and_feature_names(kind, library):
    X, y, s = biased(300)
    X = pd.DataFrame(X, columns=list("abcde"))
    encoder = small(kind, n_components=2).set_output(transform=library)
    z = encoder.fit_transform(X, y, sensitive_features=s)
    assert (type(z).__module__.split(".")[0], list(z.columns)) == (library, ["z0", "z1"])
    assert list(encoder.feature_names_in_) == list("abcde")


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_seed_decides_the_result_and_pickling_keeps_it(kind):
    X, y, s = biased(400)
    a, b, c = (small(kind, random_state=n).fit(X, y, sensitive_features=s) for n in (0, 0, 1))
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(a)), X), output(b, X))
    assert not np.array_equal(output(a, X), output(c, X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_weight_2_equals_two_rows_and_weight_0_none(kind):
    X, y, s = biased(600)
    weights = np.random.default_rng(0).integers(0, 3, 600)
    X2, y2, s2 = (np.repeat(values, weights, axis=0) for values in (X, y, s))
    given = {"regularization": 1e-2, "dtype": "float64"}
    weighted = small(kind, **given).fit(X, y, sensitive_features=s, sample_weight=weights)
    repeated = small(kind, **given).fit(X2, y2, sensitive_features=s2)
    unweighted = small(kind, **given).fit(X, y, sensitive_features=s)
    np.testing.assert_allclose(output(weighted, X), output(repeated, X), atol=1e-4)
    assert np.abs(output(weighted, X) - output(unweighted, X)).max() > 0.05


def test_a_search_can_score_the_gap():
    X, y, s = biased(3000)
    with sklearn.config_context(enable_metadata_routing=True):
        gap = make_scorer(demographic_parity_gap, greater_is_better=False)
        scoring = gap.set_score_request(sensitive_features=True)
        search = GridSearchCV(small(FairClassifier), {"max_gap": [1, 0.02]}, scoring=scoring, cv=2)
        search.fit(X, y, sensitive_features=s)
    assert search.best_params_ == {"max_gap": 0.02}
