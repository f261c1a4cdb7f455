"""A weight is a count of people, or a sampling weight, wherever one is taken."""

import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, InputError, KernelEncoder, trace_frontier
from invarep.cli.app import run

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def people(n, seed=0):
    """Ten grades, of which group 1 has the higher, and an outcome that goes with the grade."""
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=n)
    grade = rng.binomial(9, 0.4 + 0.2 * s)
    return grade, 1 * (rng.random(n) < (grade + 0.5) / 10), s


def table(n):
    """Those people as forty rows or so, with their counts."""
    rows, counts = np.unique(people(n), axis=1, return_counts=True)
    return rows[0][:, None] * 1.0, rows[1], {"sensitive_features": rows[2], "sample_weight": counts}


def test_the_people_of_a_row_count_towards_its_group():
    X, y, columns = table(50_000)
    model = FairClassifier(0.35, kernel="linear").fit(X, y, weight_type="counts", **columns)
    grade, _, s = people(50_000, seed=1)
    predicted = model.predict(grade[:, None] * 1.0)
    assert 0.1 < predicted[s == 1].mean() - predicted[s == 0].mean() < 0.36
    with pytest.raises(InputError, match="min_group_size"):
        FairClassifier(0.35, kernel="linear").fit(X, y, weight_type="sampling", **columns)


@pytest.mark.parametrize(
    ("scale", "asked", "taken"),
    [
        (1, "auto", "counts"),
        (2, "auto", "sampling"),
        (2, "counts", "counts"),
        (1, "sampling", "sampling"),
    ],
)
def test_a_fit_says_what_it_took_the_weights_for(scale, asked, taken):
    grade, y, s = people(300)
    weights = {"sample_weight": scale * (1 + np.arange(300) % 3), "weight_type": asked}
    model = KernelEncoder(kernel="linear").fit(grade[:, None], y, sensitive_features=s, **weights)
    assert model.weight_type_ == taken
    assert model.fit(grade[:, None], y, sensitive_features=s).weight_type_ is None


def test_sampling_weights_have_no_scale():
    (grade, y, s), weights = people(600), 1 + np.arange(600) % 3
    X = grade[:, None] + np.random.default_rng(0).random((600, 1))
    first, second = (
        FairClassifier(0.05, kernel="linear")
        .fit(X, y, sensitive_features=s, sample_weight=scale * weights, weight_type="sampling")
        .predict_proba(X)
        for scale in (1, 0.37)
    )
    assert first == pytest.approx(second, abs=1e-4)


def test_the_command_passes_it_on(tmp_path, capsys):
    X, y, columns = table(50_000)
    pl.DataFrame({"grade": X[:, 0], "y": y, **columns}).write_csv(file := tmp_path / "t.csv")
    line = f"fit {file} --target y --sensitive sensitive_features --weight sample_weight"
    line += f" --max-gap 1 --out {tmp_path / 'model'}"
    assert run([*line.split(), "--weight-type", "counts"]) == 0
    assert run(line.split()) == 2
    assert run([*line.split(), "--min-group-size", "5"]) == 0
    assert "took the weights as with --weight-type" in " ".join(capsys.readouterr().out.split())


def test_a_frontier_of_counts_is_that_of_the_people():
    X, y, columns = table(50_000)
    model, (grade, outcome, s) = FairClassifier(kernel="linear"), people(50_000)
    counted = trace_frontier(model, X, y, weight_type="counts", n_points=2, **columns).points[0]
    listed = trace_frontier(model, grade[:, None] * 1.0, outcome, sensitive_features=s, n_points=2)
    assert counted.audit.n_rows == pytest.approx(10_000, rel=0.03)
    for figure in ("utility_interval", "gap_interval"):
        ours, theirs = (getattr(point, figure) for point in (counted, listed.points[0]))
        assert ours == pytest.approx(theirs, abs=0.03)
        assert np.ptp(ours) == pytest.approx(np.ptp(theirs), rel=0.05)
