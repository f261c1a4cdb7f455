import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


@pytest.fixture
def figures(capsys):
    """Run an example. Return its columns of figures, each by the names of the lines."""

    def run(name):
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
        lines = capsys.readouterr().out.splitlines()
        figures = {line.split()[0]: re.findall(r"\d\.\d+", line) for line in lines}
        columns = zip(*figures.values(), strict=True)
        return (dict(zip(figures, map(float, column), strict=True)) for column in columns)

    return run


def test_a_network_keeps_its_accuracy_with_an_eraser_inside(figures):
    accuracy, auc = figures("erase_inside_a_network.py")
    assert auc["erased"] < 0.7 < 0.95 < auc["before"]
    assert accuracy["erased"] > accuracy["before"] - 0.02 > 0.9


def test_a_budget_removes_more_of_a_shortcut_than_weights_alone(figures):
    _, worst = figures("remove_a_shortcut.py")
    assert worst["budgeted"] > worst["reweighted"] + 0.05 > worst["plain"] + 0.2


def test_a_new_site_is_taken_in_as_if_it_had_been_in_the_fit(figures):
    (accuracy,) = figures("take_in_a_new_site.py")
    assert accuracy["adapted"] > accuracy["refitted"] - 0.02 > accuracy["nothing"] + 0.2


def test_training_on_hsic_hides_what_matching_the_means_leaves(figures):
    error, auc = figures("train_with_a_loss.py")
    assert auc["hsic"] < 0.75 < 0.85 < min(auc["none"], auc["dep"])
    assert error["hsic"] < 1.3 * error["none"]
