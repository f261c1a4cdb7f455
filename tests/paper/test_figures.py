import io
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from invarep import InputError
from invarep.paper import Point, plot
from invarep.paper.points import (
    PAPER_METHODS,
    as_table,
    covered,
    dominances,
    read_points,
    spreads,
    stored_points,
    summarize,
)
from invarep.paper.protocol import PROTOCOLS, TASKS

ROOT = Path(__file__).parents[2]
TASK = "synthetic-classes"
POINTS = [
    Point(TASK, "D", 0, 0.9, accuracy=0.7, kcc=0.5, dimension=3),
    Point(TASK, "D", 1, 0.9, accuracy=0.8, kcc=0.7, dimension=4),
    Point(TASK, "D", 0, 0.1, accuracy=0.9, kcc=0.9, dimension=5),
]


def test_points_survive_the_csv_file(tmp_path):
    as_table(POINTS).write_csv(tmp_path / "points.csv")
    assert read_points(tmp_path) == read_points(tmp_path / "points.csv") == POINTS


def test_points_of_format_1_are_read_and_drawn_without_the_objective():
    folder = Path(__file__).with_name("format-1")
    points = read_points(folder)
    assert len(points) == len(plot(folder).axes[0].lines[0].get_xydata()) == 9
    assert (points[0].n_positive, points[0].dep_y, points[0].dep_s) == (15, None, None)
    with pytest.raises(InputError, match="Run `invarep reproduce` again"):
        plot(folder, objective=True)


def test_the_summary_has_means_and_sample_deviations_in_order_of_setting():
    low, high = summarize(POINTS).to_dicts()
    assert (low["seeds"], low["accuracy_std"], low["dpv"]) == (1, None, None)
    assert (high["accuracy"], high["kcc_std"]) == pytest.approx((0.75, np.std([0.5, 0.7], ddof=1)))


def test_a_new_method_is_drawn_beside_the_means_under_its_own_name():
    name = r"_mine at $\nonsense$"
    adult = Point("adult", "D", 0, 0.0, accuracy=0.8, dpv=0.3)
    figure = plot([*POINTS, adult], extra=[Point(TASK, name, 0, 1.0, accuracy=0.6, kcc=0.2)])
    (axes,) = figure.axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0.9, 0.9], [0.6, 0.75]])
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[0.2, 0.6]])
    assert [text.get_text() for text in figure.legends[0].texts] == ["D", name]
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("results", "extra", "message"),
    [
        (ROOT / "absent", [], "There is no file"),
        (ROOT / "pyproject.toml", [], "not a table of points"),
        ([], [], "hold no points"),
        (POINTS, [POINTS], "one flat list"),
        (POINTS, POINTS, "another name"),
        (POINTS, [Point("adult", "Mine", 0, 0.0)], "no curves for 'adult'"),
    ],
)
def test_bad_plots_are_refused(results, extra, message):
    with pytest.raises(InputError, match=message):
        plot(results, extra=extra)


@pytest.mark.parametrize(
    ("point", "expected"),
    [((0.5, 0.69), 1), ((0.5, 0.71), 0), ((0.1, 0.0), 0), ((0.2, 0.5), 1), ((1.0, 0.9), 1)],
)
def test_a_curve_covers_what_is_under_it_and_to_its_right(point, expected):
    curve = np.array([[0.8, 0.9], [0.2, 0.5], [0.9, 0.6]])
    assert covered(curve, np.array([point])) == expected


def test_a_lower_error_dominates_and_only_the_seeds_make_a_spread():
    task = "synthetic-regression"
    errors = dict(zip(PAPER_METHODS, (0.1, 0.2, 0.3, 0.0, 0.4), strict=True))
    first = [Point(task, method, 0, 0.5, mse=mse, kcc=0.5) for method, mse in errors.items()]
    second = [replace(p, seed=1, mse=p.mse + 0.1 * (p.method == "ARL")) for p in first]
    found = [(each.leader_covers, each.rival_covers) for each in dominances(task, first + second)]
    assert found == [(1, 0), (1, 0), (0, 1)]
    assert [each.utility > 0 for each in spreads(task, first + second)] == [0, 0, 0, 1, 0]
    assert spreads(task, first) == []


@pytest.mark.parametrize("task", TASKS)
def test_the_stored_results_have_five_seeds_at_the_protocols_values_of_tau(task):
    means, protocol = summarize(stored_points()).filter(task=task), PROTOCOLS[task]
    assert set(means["seeds"]) == {5}
    for method in PAPER_METHODS:
        assert tuple(means.filter(method=method)["setting"]) == protocol.taus
    assert tuple(means.filter(method="InvariantEncoder")["setting"]) == protocol.invariant_taus


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--tiny", "--out", str(tmp_path / "figure.png")])
    runpy.run_path(str(ROOT / "examples" / "add_a_method.py"), run_name="__main__")
    assert capsys.readouterr().out.count("accuracy") == 5
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from invarep.paper import error_bound, evaluate, load_splits, plot

splits = load_splits("synthetic-classes")
print(len(plot().axes), round(error_bound(10_000, 1), 1))
evaluate({0: [rows.X for rows in splits]}, splits, name="Mine")
"""


def test_without_pytorch_only_training_is_refused():
    run = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    assert run.stdout == "5 0.1\n"
    assert (
        'InputError: Training the paper\'s networks needs PyTorch. Run pip install ".[paper]"'
        in (run.stderr)
    )
