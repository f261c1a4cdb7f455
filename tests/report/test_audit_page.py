"""The audit's page in Chromium, and audit.csv beside it."""

import csv

import numpy as np
import polars as pl
import pytest

from invarep import audit
from invarep.report import Context, write_audit
from tests.report.names import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

rng = np.random.default_rng(0)
N = 3000
RARE = "Native Hawaiian or Other Pacific Islander"
RACE = rng.choice(["White", "Black", RARE, None], N, p=[0.6, 0.345, 0.005, 0.05])
S = pl.DataFrame({"sex": rng.choice(["Female", "Male"], N), "race": RACE.tolist()})
SCORE = rng.normal(size=N) - 0.5 * (RACE == "Black")
GOOD, SELECTED = SCORE + rng.normal(size=N) > 0, SCORE > 0.2
GRADES = np.array(NAMES[:4])[np.digitize([SCORE, SCORE + rng.normal(size=N)], [-1, 0, 1])]
JOBS = rng.choice([f"Administrator {level}" for level in range(14)], N)
PAPER = 673  # A4 within its margins, in CSS pixels

AUDITS = {
    "hiring": (None, SELECTED, {"scores": SCORE, "control_features": {"job": np.arange(N) % 2}}),
    "lending": (np.where(SELECTED, GOOD, np.nan), SELECTED, {"scores": -SCORE}),
    "complete": (GOOD, SELECTED, {"reference_group": {"sex": "Male", "race": "White"}}),
    "classes": (
        *GRADES,
        {"sensitive_features": {NAMES[0]: np.resize(NAMES, N)}, "favorable_label": NAMES[0]},
    ),
    "many classes": (JOBS, JOBS, {}),
    "numbers": (1e6 * (SCORE + rng.normal(size=N)), 1e6 * SCORE, {}),
    "probabilities": (
        GOOD,
        SELECTED,
        {"sensitive_features": rng.dirichlet([1, 1], N), "sensitive_type": "probabilities"},
    ),
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    context = Context(file_name="t.csv", target="y", sensitive=S.columns, rows_read=N, rows_used=N)
    return {
        name: write_audit(
            audit(y, predicted, **{"sensitive_features": S} | options),
            tmp_path_factory.mktemp(name),
            context,
        )[-1]
        for name, (y, predicted, options) in AUDITS.items()
    }


def cells(section, group):
    return section.locator("tr", has_text=group).first.locator("th, td").all_inner_texts()


@pytest.mark.parametrize("name", AUDITS)
def test_tables_fit_a_screen_and_paper_and_scroll_by_themselves_on_a_phone(visit, pages, name):
    page = visit(pages[name], 1280)
    hidden = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert not any(page.locator(".scroll").evaluate_all(hidden))
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 800})
    assert not any(page.locator(".scroll").evaluate_all(hidden))


@pytest.mark.parametrize(
    ("name", "passed"), [("main", SELECTED), ("scoring", np.median(SCORE) < SCORE)]
)
def test_the_tables_of_a_local_law_144_summary(visit, pages, name, passed):
    page = visit(pages["hiring"])
    section = page.locator(f"#{name}")
    headings = section.locator("thead th:first-child").all_inner_texts()
    assert headings == ["sex", "race", "sex and race"]
    black = passed[RACE == "Black"]
    _, rows, selected, rate, ratio, *_ = cells(section, "Black")
    assert (rows, selected) == (f"{len(black):,}", str(black.sum()))
    assert rate.startswith(f"{black.mean():.1%}")
    assert ratio.split()[:2] == ["▼", f"{black.mean() / passed[RACE == 'White'].mean():.3f}"]
    assert "small, not in the gap; under 2% of the rows" in cells(section, RARE)[0]
    assert "unknown, not in the gap" in cells(section, "race unknown")[0]
    assert f"Rows with sex or race unknown: {S['race'].null_count()}." in section.inner_text()
    assert "lawful" not in page.locator("section").all_inner_texts()[0]
    assert "does not say that any model is fair or lawful" in page.locator("footer").inner_text()


def test_a_group_left_out_of_the_gap_is_marked_in_every_table(visit, pages):
    for name in ("hiring", "lending", "numbers"):
        headings = visit(pages[name]).locator("tbody th", has_text=RARE).all_inner_texts()
        assert len(headings) > 2
        assert all("not in the gap" in heading for heading in headings)


def test_errors_say_which_rows_they_rest_on(visit, pages):
    page = visit(pages["lending"])
    errors = page.locator("#errors")
    assert cells(errors, "Black")[1] == str((SELECTED & (RACE == "Black")).sum())
    assert "False positives" not in errors.inner_text()
    assert "selective" in page.locator(".finding").inner_text()
    assert "not measurable" in cells(page, "Equalized odds gap")[1]


def test_the_impact_ratio_is_in_sight_on_a_phone(visit, pages):
    box = visit(pages["hiring"], 375).locator("#main .under").last.bounding_box()
    assert box["x"] + box["width"] <= 375 - 16


def test_each_warning_is_shown_once_and_before_the_tables(visit, pages):
    result = audit(None, SELECTED, sensitive_features=S["race"])
    warnings = ["The favourable outcome is a guess.", *result.notes]
    context = Context(
        file_name="t.csv", target=None, sensitive=["s"], rows_read=N, rows_used=N, warnings=warnings
    )
    page = visit(write_audit(result, pages["lending"].parent / "warned", context)[-1])
    assert page.locator(".warning p").all_inner_texts() == warnings
    text = page.locator("main").inner_text()
    assert text.index(warnings[0]) < text.index("The finding") < text.index("Shown, not compared")
    assert text.index("Shown, not compared") < text.index("In figures")


def test_a_cell_that_is_too_small_is_marked_in_its_row(visit, pages):
    y = np.arange(N) < 50
    result = audit(y, y, sensitive_features=np.resize(["a", "b"], N), criterion="equalized_odds")
    context = Context(file_name="t.csv", target="y", sensitive=["s"], rows_read=N, rows_used=N)
    page = visit(write_audit(result, pages["lending"].parent / "small", context)[-1])
    assert page.locator("#errors tbody th").all_inner_texts() == [
        f"{name}\ntoo few with outcome True" for name in "ab"
    ]


def test_each_class_has_a_column_and_names_stay_text(visit, pages):
    page = visit(pages["classes"])
    assert page.locator("#classes thead th").all_inner_texts() == [NAMES[0], *sorted(NAMES[:4])]
    assert set(page.locator("#classes tbody th").all_inner_texts()) == set(NAMES)
    assert page.locator("script").count() == 0
    page = visit(pages["many classes"])
    assert set(page.locator(":is(#main, [id^=classes]) thead th").all_inner_texts()) >= set(JOBS)


def test_the_csv_has_a_row_for_each_group_and_no_formula(pages):
    def read(name):
        with pages[name].with_name("audit.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    rows = {(row["within"], row["group"]): row for row in read("hiring")}
    black = SELECTED[RACE == "Black"]
    assert float(rows["", "Black"]["selection_rate"]) == pytest.approx(black.mean())
    assert sum(int(rows[f"job {job}", "Black"]["n_rows"]) for job in (0, 1)) == len(black)
    assert (rows["", "Black"]["under_ratio"], rows["", RARE]["under_two_percent"]) == ("true",) * 2
    assert "'=1+1" in [row["group"] for row in read("classes")]
