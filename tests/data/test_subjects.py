import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from invarep import InvarepWarning
from invarep.data import subjects as linkage
from invarep.data.rows import Rows
from invarep.data.subjects import linked
from tests.samples import biased

pytestmark = pytest.mark.filterwarnings("error::invarep.InvarepWarning")


def repeated(n_subjects, times):
    who = np.random.default_rng(1).permutation(np.repeat(np.arange(n_subjects), times))
    return *(part[who] for part in biased(n_subjects)), who


def noise(x, columns=None):
    return np.random.default_rng(2).normal(size=(len(x), columns or x.shape[1]))


CHANGES = {
    "none": lambda x: x,
    "jitter": lambda x: x + 0.03 * noise(x),
    "columns that vary": lambda x: np.hstack([x, noise(x, 3)]),
    "an embedding": lambda x: np.sin(x @ noise(x.T, 100)) + 0.1 * noise(x, 100),
    "text and blanks": lambda x: pl.DataFrame(
        {"a": x[:, 0].astype(str), "b": np.where(x[:, 1] > 1, np.nan, x[:, 1]), "c": x[:, 2]}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("n_subjects", "times"), [(600, 2), (150, 10)])
def test_copies_are_matched_up(change, n_subjects, times):
    X, y, s, who = repeated(n_subjects, times)
    with pytest.warns(InvarepWarning, match="copies.*subjects"):
        rows = linked(Rows.of(CHANGES[change](X), y, s))
    assert adjusted_rand_score(who, rows.subject_codes()) > 0.9


def strangers(kind):
    rng = np.random.default_rng(0)
    X, y, s = biased(3000)
    coarse = np.rint(X).astype(int)
    if kind == "clusters":
        X, y = make_blobs(600, 10, centers=30, cluster_std=0.1, random_state=0)
        return X, y, y % 2
    return {
        "continuous": (X, y, s),
        "few values": (coarse, y, s),
        "few values, each twice": (np.hstack([coarse, 2 * coarse]), y, s),
        "the attribute is a feature": (np.c_[coarse, coarse, s], y, s),
        "no noise": (X[:, :2], np.sin(5 * X[:, 0]) > X[:, 1], X[:, 0] > 0),
        "a lookup table": (coarse[:, :3], rng.integers(0, 2, (9, 9, 9))[*coarse.T[:3]], s),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "continuous",
        "few values",
        "few values, each twice",
        "the attribute is a feature",
        "no noise",
        "a lookup table",
        "clusters",
    ],
)
def test_strangers_who_are_alike_are_left_alone(kind):
    assert linked(Rows.of(*strangers(kind))).subjects is None


def test_given_subjects_are_trusted():
    X, y, s, who = repeated(100, 10)
    rows = Rows.of(X, y, s, subjects=np.arange(len(who)))
    assert linked(rows) is rows


def test_too_many_rows_to_match_are_warned_of(monkeypatch):
    monkeypatch.setattr(linkage, "MOST_ROWS", 5000)
    X, y, s, _ = repeated(4000, 2)
    with pytest.warns(InvarepWarning, match="too many to match up.*subjects"):
        assert linked(Rows.of(X, y, s)).subjects is None


def test_a_weight_repeats_a_subject_unless_the_rows_are_counts_of_kinds():
    X, y, s = biased(1000)
    assert linked(Rows.of(X, y, s, 1 + 9 * y)).copies().max() == 1
    kinds, counts = np.unique(np.c_[np.rint(X[:, :3]), y, s], axis=0, return_counts=True)
    table = linked(Rows.of(kinds[:, :3], kinds[:, 3], kinds[:, 4], counts))
    assert table.copies().sum() == 1000


@pytest.mark.parametrize("name", ["person_id", "CustomerID", "patient", "x"])
def test_a_repeating_identifier_tells_the_subjects(name):
    X, y, s, who = repeated(200, 5)
    frame = pl.DataFrame({"a": noise(X)[:, 0], name: who + 1000})
    with pytest.warns(InvarepWarning, match=f"same '{name}'.*subjects"):
        rows = linked(Rows.of(frame, y, s))
    np.testing.assert_array_equal(rows.subject_codes(), who)
