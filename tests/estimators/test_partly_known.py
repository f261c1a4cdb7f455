"""`InvariantEncoder` with an attribute that is known for only some rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from invarep import InvariantEncoder, trace_frontier
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error", "ignore:The rows are too few to show")


def encoder(**parameters):
    return InvariantEncoder(allow_missing_sensitive=True, n_features=32, **parameters)


def masked(values, known):
    return pl.Series(values).set(pl.Series(~known), None)


def test_a_missing_attribute_is_refused_unless_allowed_and_known_somewhere():
    X, y, s = biased(200)
    with pytest.raises(ValueError, match=r"missing .* in 50 rows"):
        InvariantEncoder().fit(X, y, sensitive_features=masked(s, np.arange(200) >= 50))
    with pytest.raises(ValueError, match=r"missing .* in 200 rows"):
        encoder().fit(X, y, sensitive_features=np.full(200, np.nan))


@pytest.mark.parametrize("kind", ["groups", "numbers", "both"])
def test_it_is_hidden_from_the_rows_where_it_is_known(kind):
    X, y, s = biased(12_000)
    age, known = X[:, 0] + X[:, 2], np.arange(6000) % 2 == 0
    columns = {"groups": masked(s[:6000], known), "numbers": masked(age[:6000], known)}
    both = pl.DataFrame(columns | {"groups": s[:6000]})
    fitted = encoder().fit(X[:6000], y[:6000], sensitive_features=columns.get(kind, both))
    z = fitted.transform(X[6000:])[:, 0]
    assert abs(roc_auc_score(s[6000:], z) - 0.5) < 4 / np.sqrt(3 * 2000)  # four standard errors
    assert roc_auc_score(s[6000:], X[6000:, 0] + X[6000:, 1]) > 0.65
    assert roc_auc_score(y[6000:], z) > 0.75
    assert fitted.leakage_.n_rows == pytest.approx(3000 / 4, abs=100)


def test_the_other_rows_teach_the_target():
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(12_000, 60)), rng.integers(2, size=12_000)
    y = X[:, 1:].sum(axis=1) + 12 * rng.normal(size=12_000) > 0
    X[:, 0] += s
    known = np.arange(6000) < 400
    everyone = encoder(kernel="linear").fit(
        X[:6000], y[:6000], sensitive_features=masked(s[:6000], known)
    )
    few = encoder(kernel="linear").fit(X[:400], y[:400], sensitive_features=s[:400])
    aucs = [roc_auc_score(y[6000:], e.transform(X[6000:])) for e in (everyone, few)]
    assert aucs[0] > aucs[1] + 0.03


def test_being_unknown_is_not_hidden_as_if_it_were_a_group():
    X, y, _ = biased(6000)
    coin = np.random.default_rng(1).integers(2, size=6000)
    z = encoder().fit_transform(X, y, sensitive_features=masked(coin, X[:, 0] < 0))
    assert roc_auc_score(X[:, 0] > 0, z) > 0.8


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("continuous", [False, True])
def test_a_frontier_takes_them_too(continuous):
    X, y, s = biased(2500)
    s = masked(X[:, 0] if continuous else s, np.arange(2500) % 2 == 0)
    table = trace_frontier(encoder(), X, y, sensitive_features=s, n_points=2).to_frame()
    probed = table["probe_rank_correlation" if continuous else "probe_auc"]
    assert probed[0] > probed[-1] + 0.05
