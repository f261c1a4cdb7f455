import csv
import json
from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from invarep.report.tables import fit_command
from tests.report.names import NAMES


def test_the_json_holds_the_promised_fields(folder, awkward):
    data = json.loads((folder / "frontier.json").read_text(), parse_constant=pytest.fail)
    assert (data["format"], data["data"]["rows_read"], data["data"]["rows_used"]) == (2, 3010, 3000)
    assert [curve["name"] for curve in data["curves"]] == ["FairClassifier", *NAMES]
    for written, point in zip(data["curves"][0]["points"], awkward[0].points, strict=True):
        assert (written["setting"], written["gap"]) == (point.setting, point.gap)
        assert written["utility_interval"][0] < written["utility"] < written["utility_interval"][1]
        assert written["gap_interval"] == list(point.gap_interval)


def test_the_csv_holds_no_formula(folder):
    with (folder / "frontier.csv").open(encoding="utf-8") as file:
        names = [row["curve"] for row in csv.DictReader(file)]
    assert names[-len(NAMES) :] == [name.replace("=1+1", "'=1+1") for name in NAMES]


def test_the_plot_keeps_names_as_they_are(folder, awkward):
    texts = awkward[0].plot(Figure().subplots()).get_legend().get_texts()
    assert set(NAMES) <= {text.get_text() for text in texts if not text.get_parse_math()}
    assert imread(folder / "frontier.png").std() > 0.05


def test_a_rivals_command_has_one_selection_rate(awkward):
    context = replace(awkward[1], fit_command=["invarep", "fit", "--selection-rate", "0.3", "a b"])
    command = fit_command(context, "max_gap", 0.05, 0.7)
    assert command == "invarep fit 'a b' --selection-rate 0.7 --max-gap 0.05"
