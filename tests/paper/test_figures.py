import io
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from invarep import InputError
from invarep.paper import Point, plot
from invarep.paper.points import read_points

ROOT = Path(__file__).parents[2]
TASK = "synthetic-classes"
POINTS = [
    Point(TASK, "D", 0, 0.9, accuracy=0.7, kcc=0.5, dimension=3),
    Point(TASK, "D", 1, 0.9, accuracy=0.8, kcc=0.7, dimension=4),
    Point(TASK, "D", 0, 0.1, accuracy=0.9, kcc=0.9, dimension=5),
]


def test_points_of_format_1_are_read_and_drawn_without_the_objective():
    folder = Path(__file__).with_name("format-1")
    points = read_points(folder)
    assert len(points) == len(plot(folder).axes[0].lines[0].get_xydata()) == 9
    assert points["n_positive", "dep_y", "dep_s"].row(0) == (15, None, None)
    with pytest.raises(InputError, match="Run `invarep reproduce` again"):
        plot(folder, objective=True)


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
