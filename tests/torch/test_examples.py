import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


@pytest.fixture
def figures(capsys):
    """Run an example. Return its two columns of figures, each by the names of the lines."""

    def run(name):
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
        lines = re.findall(r"(\w+) \D+ ([\d.]+) +scanner AUC (\S+)", capsys.readouterr().out)
        return ({line[0]: float(line[column]) for line in lines} for column in (1, 2))

    return run


def test_a_network_keeps_its_accuracy_with_an_eraser_inside(figures):
    accuracy, auc = figures("erase_inside_a_network.py")
    assert auc["erased"] < 0.7 < 0.95 < auc["before"]
    assert accuracy["erased"] > accuracy["before"] - 0.02 > 0.9


def test_training_on_hsic_hides_what_matching_the_means_leaves(figures):
    error, auc = figures("train_with_a_loss.py")
    assert auc["hsic"] < 0.75 < 0.85 < min(auc["none"], auc["dep"])
    assert error["hsic"] < 1.3 * error["none"]
