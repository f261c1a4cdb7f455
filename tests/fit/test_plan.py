import warnings

import numpy as np
import pytest

from invarep import FairClassifier, FairRegressor, InvarepWarning, KernelEncoder
from tests.samples import biased, small

pytestmark = pytest.mark.filterwarnings("error:The target")

X, _, s = biased(3000)
worth = X[:, 0] + X[:, 1] + np.random.default_rng(1).normal(size=len(X))


@pytest.mark.parametrize(("code", "count"), [(9999, 1), (-99, 1), (999, 200)])
def test_a_code_among_amounts_is_named_even_if_the_survey_misses_it(code, count, monkeypatch):
    monkeypatch.setattr("invarep.fit.plan.SURVEY_ROWS", 200)
    monkeypatch.setattr("invarep.data.rows.BATCH_ROWS", 1000)
    y = np.append(worth[:-count], [code] * count)
    with pytest.warns(InvarepWarning, match=f"values such as {code},"):
        small(FairRegressor, max_gap=None).fit(X, y, sensitive_features=s)


@pytest.mark.parametrize("y", [worth, np.exp(worth), np.exp(worth) * (worth > 2), worth > 3])
def test_skewed_amounts_are_not_wild(y):
    small(FairRegressor, max_gap=None).fit(X, y * 1.0, sensitive_features=s)


@pytest.mark.parametrize("kind", [FairClassifier, KernelEncoder])
def test_ordered_numbers_get_a_hint_and_codes_do_not(kind):
    grades = np.clip(np.rint(worth), -4, 4).astype(int)
    with pytest.warns(InvarepWarning, match="9 numbers.*target_type='continuous'"):
        small(kind).fit(X, grades, sensitive_features=s)
    small(kind).fit(X, np.array([3, 8, 0, 5, 2, 7, 1, 6, 4])[grades], sensitive_features=s)
    small(kind).fit(X, grades.astype(str), sensitive_features=s)


@pytest.mark.parametrize(("kind", "used"), [(FairRegressor, "fifths"), (KernelEncoder, "read")])
def test_an_attribute_of_many_numeric_codes_is_pointed_out(kind, used):
    X, y, _ = biased(1200)
    districts = np.arange(len(y)) % 25
    with pytest.warns(InvarepWarning, match=f"{used} as a quantity.*sensitive_type='categorical'"):
        small(kind).fit(X, y, sensitive_features=districts)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for given in ("categorical", "continuous"):
            small(kind, sensitive_type=given).fit(X, y, sensitive_features=districts)
    assert not any("quantity" in str(warning.message) for warning in caught)
