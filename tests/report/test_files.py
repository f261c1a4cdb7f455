import csv

import polars as pl
import pytest
from matplotlib.image import imread

from invarep import audit
from invarep.report import Context, write_audit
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


def test_a_class_named_like_an_interval_has_one_column(tmp_path):
    predicted = ["in_range", "low", "high"] * 40
    found = audit(None, predicted, sensitive_features=[0, 1] * 60)
    context = Context(file_name="", target=None, sensitive=["s"], rows_read=120, rows_used=120)
    write_audit(found, tmp_path, context)
    assert pl.read_csv(tmp_path / "audit.csv")["rate_of_in_range"].to_list() == [1 / 3] * 2
