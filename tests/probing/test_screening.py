import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from invarep import FairClassifier, FairRegressor, InvarepWarning, KernelEncoder, trace_frontier
from invarep.data.rows import Rows
from invarep.datasets import fetch_adult, make_lending
from invarep.probing.screening import Screening, find_identifiers, screen

pytestmark = pytest.mark.filterwarnings("error")

N = 3000
rng = np.random.default_rng(0)
NOISE, AMOUNT, LUCK = rng.normal(size=N), rng.lognormal(size=N), rng.random(N)
Y, S = rng.random(N) < 0.2, rng.integers(2, size=N)
DAYS = np.datetime64("2001-01-01") + np.arange(N)


def screened(columns, y, s):
    return screen(Rows.of(pl.DataFrame(columns), y, s))


def giveaways(columns, y):
    return {found.column: found.by for found in screened(columns, y, S).giveaways}


@pytest.mark.parametrize("n", [200, N])
def test_keys_are_identifiers_but_amounts_and_dates_are_not(n):
    rng = np.random.default_rng(0)
    keys = {
        "row": np.arange(n),
        "shuffled": rng.permutation(n) + 1000.0,
        "with gaps": rng.choice(3 * n, n, replace=False),
        "repeated rows": np.r_[np.arange(n - 3), 0, 1, 2],
        "random": rng.integers(10**7, 10**8, n),
        "email": [f"{i}@example.org" for i in range(n)],
    }
    others = {
        "income": rng.lognormal(11, 1, n).astype(int),
        "sorted price": np.sort(rng.lognormal(15, 0.5, n).astype(int)),
        "even amount": rng.integers(20_000, 200_000, n),
        "price_index": rng.integers(1, 10**6, n),
        "float": rng.random(n),
        "date": DAYS[:n],
        "date as text": DAYS[:n].astype(str),
        "date as digits": np.char.replace(DAYS[:n].astype(str), "-", "").astype(int),
        "seconds": DAYS[:n].astype("datetime64[s]").astype(int),
        "branch_id": rng.integers(10, size=n),
        "empty": [None] * n,
    }
    assert [found.column for found in find_identifiers(pl.DataFrame(keys | others))] == list(keys)


def test_columns_that_give_a_class_away():
    columns = {
        "status": np.where(Y ^ (LUCK < 0.005), "closed", "open"),
        "score": Y + NOISE / 10,
        "recovered": AMOUNT * Y * (LUCK < 0.7),
        "collected on": np.where(Y & (LUCK < 0.7), AMOUNT, np.nan),
        "strong but honest": 2 * Y + NOISE,
        "often missing": np.where(LUCK < 0.3 + 0.3 * Y, np.nan, AMOUNT),
        "many levels": rng.integers(N // 2, size=N).astype(str),
        "constant": np.ones(N),
        "empty": [None] * N,
    }
    expected = dict.fromkeys(["status", "score", "recovered"], "values")
    assert giveaways(columns, Y) == expected | {"collected on": "missingness"}


def test_a_rank_that_tells_of_the_target_is_no_key():
    columns = {"rank": np.argsort(np.argsort(Y + NOISE)), "key": np.argsort(LUCK)}
    assert [found.column for found in screened(columns, Y, S).identifiers] == ["key"]


def test_a_column_that_the_decision_fills_in_gives_even_a_common_class_away():
    is_closed = NOISE > -0.4
    columns = {
        "fee": np.where(is_closed & (LUCK < 0.8), AMOUNT.round(1) + 1, 0),
        "honest": NOISE + 0.5 * np.random.default_rng(1).normal(size=N),
    }
    assert giveaways(columns, is_closed) == {"fee": "values"}


def test_one_class_of_many_may_honestly_lie_apart():
    kind = np.arange(N) % 6
    columns = {"length": NOISE + 9 * (kind == 0), "fine": AMOUNT * (kind == 0)}
    assert giveaways(columns, kind) == {"fine": "values"}


def test_so_may_many_classes_lie_in_order():
    kind = np.arange(N) % 12
    assert giveaways({"length": kind + NOISE / 2, "copy": 7 * kind}, kind) == {"copy": "values"}


def test_several_giveaways_are_named_in_one_warning():
    X = np.c_[NOISE, Y ^ (LUCK < 0.005), Y]
    with pytest.warns(InvarepWarning, match=r"'x2' gives the target away.*same goes for 'x1'\.$"):
        FairClassifier(None, kernel="linear").fit(X, Y, sensitive_features=S)


@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize(
    ("kind", "y"), [(FairClassifier, Y), (FairRegressor, NOISE), (KernelEncoder, Y)]
)
def test_a_fit_names_a_column_that_gives_the_target_away(kind, y, width):
    X = np.random.default_rng(1).normal(size=(N, width))
    X[:, -1] += 100 * y
    with pytest.warns(InvarepWarning, match=f"'x{width - 1}' gives the target away"):
        kind(kernel="linear").fit(X, y, sensitive_features=S)


def test_a_frontier_names_a_text_that_gives_the_target_away_among_many_columns():
    rng = np.random.default_rng(1)
    status = np.where(Y, "b", np.where(LUCK < 0.5, "a", "c"))  # in an order that tells nothing
    X = pl.DataFrame(rng.normal(size=(N, 100)) + Y[:, None] / 2).with_columns(status=status)
    with pytest.warns(InvarepWarning, match="'status' gives the target away"):
        trace_frontier(KernelEncoder(kernel="linear"), X, Y, sensitive_features=S, n_points=2)


def test_columns_that_give_an_amount_away():
    columns = {
        "logarithm": -np.log(AMOUNT),
        "audited": np.where(AMOUNT > 3, NOISE, np.nan),
        "strong but honest": np.log(AMOUNT) + NOISE / 2,
    }
    assert giveaways(columns, AMOUNT) == {"logarithm": "values", "audited": "missingness"}


def test_proxies_are_ranked_by_held_out_scores():
    columns = {
        "noise": NOISE,
        "spread": NOISE * (1 + S),
        "shift": NOISE + 2 * S,
        "age": LUCK.round(1),
    }
    s = {"sex": [None, *S[1:]], "age": LUCK}
    age, shift, spread, noise = screened(columns, None, s).proxies
    assert [p.column for p in (age, shift, spread, noise)] == ["age", "shift", "spread", "noise"]
    assert (age.attribute, age.measure, shift.attribute) == ("age", "rank_correlation", "sex")
    assert shift.score == pytest.approx(roc_auc_score(S, columns["shift"]), abs=0.02)
    assert noise.strength < 0.08 < 0.25 < spread.strength


def test_a_few_rows_give_no_findings():
    found = screened({"a": [1, 2, 3]}, [0, 1, 0], ["x", "y", "x"])
    assert found == Screening(identifiers=(), giveaways=(), proxies=())


def test_the_lending_table():
    loans = make_lending(5000)
    X = loans.frame.drop("outcome", "community")
    found = screened(X, loans.y, loans.sensitive_features)
    assert [identifier.column for identifier in found.identifiers] == ["loan_id"]
    assert (found.giveaways, found.proxies[0].column) == ((), "district")


def test_adult(data_dir):
    adult = fetch_adult(data_dir)
    found = screened(adult.X, adult.y, adult.sensitive_features["sex"])
    assert (found.identifiers, found.giveaways) == ((), ())
    assert found.proxies[0].column == "relationship"
    assert not find_identifiers(adult.X.head(300))
