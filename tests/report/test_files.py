import csv

import pytest
from matplotlib.image import imread

from tests.report.names import COMPARED


def test_the_csv_has_the_jsons_figures_and_no_formula(awkward):
    with (awkward.folder / "frontier.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [curve["name"] for curve in awkward.data["curves"]] == ["FairClassifier", *COMPARED]
    names = [row["curve"] for row in rows[len(awkward.points) :]]
    assert names == [name.replace("=1+1", "'=1+1") for name in COMPARED]
    for row, point in zip(rows, awkward.points, strict=False):
        figures = [point["setting"], point["utility"], point["gap"], *point["gap_interval"]]
        cells = [row[name] for name in ("setting", "utility", "gap", "gap_low", "gap_high")]
        assert list(map(float, cells)) == pytest.approx(figures)


def test_the_picture_is_not_blank(awkward):
    assert imread(awkward.folder / "frontier.png").std() > 0.05
