"""A frontier's page in a browser, against the JSON that was written beside it."""

import re
import shlex

import polars as pl
import pytest

from invarep.datasets import make_lending
from tests.report.names import COMPARED, NAMES

LOANS = make_lending(1500).frame.select(
    "credit_score", "district", "annual_income", "community", "outcome"
)
OPTIONS = "--target outcome --sensitive community --favorable repaid"


def shown(page):
    """The chosen point's table of groups, and its command."""
    panel = page.locator(".point:visible")
    table = panel.locator("table").last.inner_text()
    return table, shlex.split(panel.locator("code").inner_text())


def chosen(found):
    return found.points[found.data["chosen"]]


@pytest.mark.parametrize("width", [1000, 375])
def test_a_click_on_a_dot_shows_its_groups_and_command(visit, awkward, width):
    page = visit(awkward.page, width)
    before, command = shown(page)
    assert command[-2:] == ["--max-gap", "0.05"]
    page.locator("#frontier .mark:visible").first.click(force=True)
    table, command = shown(page)
    groups = awkward.points[0]["audit"]["tables"][0]["groups"]
    assert table != before
    assert all(f"{group['selection_rate']:.1%}" in table for group in groups)
    assert command == [*awkward.data["data"]["fit_command"], "--max-gap", "1"]
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_each_groups_rate_with_no_budget_stands_beside_the_chosen_one(visit, awkward):
    rows = visit(awkward.page, 375).locator(".changes:visible tbody tr").all_inner_texts()
    before, after = (
        p["audit"]["tables"][0]["groups"] for p in (awkward.points[0], chosen(awkward))
    )
    assert [row.split("\t") for row in rows] == [
        [old["name"], f"{old['selection_rate']:.1%}", f"{new['selection_rate']:.1%}"]
        for old, new in zip(before, after, strict=True)
    ]


def test_under_equal_opportunity_the_rate_that_it_compares_comes_first(visit, report):
    found = report(LOANS[:900], f"{OPTIONS} --linear --criterion equal_opportunity")
    row = visit(found.page).locator(".changes:visible tbody tr").first.inner_text().split("\t")
    groups = (p["audit"]["tables"][0]["groups"][0] for p in (found.points[0], chosen(found)))
    assert row[1:3] == [f"{group['false_negative_rate']:.1%}" for group in groups]


def test_a_tiny_group_is_marked_in_every_table_and_shows_its_count_alone(visit, report):
    frame = LOANS.with_columns(
        community=pl.when(pl.int_range(1500) >= 1497).then(pl.lit("Few")).otherwise("community"),
        late=pl.int_range(1500) >= 1200,
        old=pl.col("credit_score") > 650,
    )
    found = report(frame, f"{OPTIONS} --linear --test late --compare old")
    rows = visit(found.page).locator("tr:visible", has_text="Few").all_inner_texts()
    assert len(rows) == 6
    for row in rows:
        assert "not in the gap" in row
        assert re.findall(r"\d+", row.replace("under 2% of the rows", "")) in ([], ["3"])


def test_advice_names_the_commands_options(visit, report):
    frame = LOANS.with_columns(pl.col("outcome").replace({"repaid": "north", "defaulted": "south"}))
    page = visit(report(frame[:700], "--target outcome --sensitive community --linear").page)
    assert "name the good class with --favorable." in page.locator(".finding").inner_text()


def test_the_keyboard_reaches_every_point(visit, awkward):
    page = visit(awkward.page)
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    for point in awkward.points:
        assert float(shown(page)[1][-1]) == point["setting"]
        said = page.get_by_role("slider").get_attribute("aria-valuetext")
        assert f"gap {point['gap']:.3f}" in said
        page.keyboard.press("ArrowLeft")


def test_names_stay_text(visit, awkward):
    page = visit(awkward.page)
    assert page.locator("script").count() == 1
    assert set(COMPARED) <= set(page.locator("#frontier .wide text").all_text_contents())
    assert all(name in shown(page)[0] for name in NAMES)


def test_it_reads_in_order_without_javascript(visit, awkward):
    page = visit(awkward.page, java_script_enabled=False)
    text = page.locator("main").inner_text()
    parts = ["Favourable outcome", awkward.data["findings"][0], "looks better"]
    parts += ["With a budget of 0.05", "other criteria", "proxies", "rows were read"]
    assert sorted(parts, key=text.index) == parts
    assert not page.locator("#dial").is_visible()


@pytest.mark.parametrize(
    ("options", "dial", "expected"),
    [("", "--max-gap", "Mean prediction"), ("--closed-form", "--tau", "probe")],
)
def test_regressors_and_encoders_get_their_own_views(visit, report, options, dial, expected):
    found = report(LOANS[:700], f"--target credit_score --sensitive community --linear {options}")
    page = visit(found.page)
    assert expected in page.locator(".point:visible").inner_text()
    assert shown(page)[1][-2] == dial


def test_the_finding_and_its_warnings_follow_the_chosen_point(visit, report):
    """The group decides the outcome, so only a constant rule closes the gap."""
    frame = LOANS.select("community", x=pl.col("community") == "Majority", noise="credit_score")
    frame = frame.with_columns(y="x", old=pl.col("noise") > 650)
    found = report(frame, "--target y --sensitive community --linear --max-gap 1 --compare old")
    page, last = visit(found.page), found.points[-1]
    finding, slider = page.locator(".finding"), page.get_by_role("slider")
    assert last["notes"][0] not in finding.inner_text()
    slider.scroll_into_view_if_needed()
    place = slider.bounding_box()["y"]
    slider.press("Home")
    assert slider.bounding_box()["y"] == pytest.approx(place, abs=1)
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        assert f"A budget of {last['setting']:g} takes" in finding.inner_text()
        assert last["notes"][0] in finding.inner_text()
        assert f"budget of {last['setting']:g}\n" in page.locator(".swapped:visible").inner_text()


@pytest.mark.parametrize(("media", "width"), [("screen", 1280), ("print", 672)])
def test_every_table_fits_a_desktop_and_a_sheet_of_a4(visit, awkward, media, width):
    page = visit(awkward.page, width)
    page.emulate_media(media=media)
    overflows = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert set(page.locator(".scroll:visible").evaluate_all(overflows)) == {0}


def test_a_compared_models_section_stands_alone(visit, awkward):
    text = visit(awkward.page).locator(".other-model").first.inner_text()
    verdict = awkward.data["verdicts"][0]
    assert any(said in text for said in awkward.data["findings"] if "as accurate" in said)
    assert f"rest on {verdict['compared']['n_rows']} test rows" in text
    assert f"it selects {verdict['swaps']['overall']['n_in']} that" in text


def test_a_rivals_command_has_its_own_selection_rate(visit, report):
    frame = LOANS.with_columns(old=pl.col("credit_score") > 650)
    found = report(frame[:700], f"{OPTIONS} --linear --selection-rate 0.3 --compare old")
    words = visit(found.page).locator(".other-model code").inner_text().split()
    assert words.count("--selection-rate") == 1
    rate = words[words.index("--selection-rate") + 1]
    assert float(rate) == found.data["verdicts"][0]["selection_rate"] != 0.3


def test_every_figure_of_a_point_is_explained_beside_it(visit, awkward):
    page = visit(awkward.page)
    named = page.locator(".point:visible dt").all_inner_texts()
    assert set(named) == set(page.locator("section:has(.point) .aside b").all_inner_texts())


def test_a_scorecards_points_follow_the_chosen_budget(visit, report):
    found = report(LOANS, f"{OPTIONS} --scorecard")
    page = visit(found.page, 375)
    for point, key in ((found.points[0], "End"), (found.points[-1], "Home")):
        page.get_by_role("slider").press(key)
        rows = page.locator("#card tbody tr:visible").all_inner_texts()
        cells = {(" ".join(row.split()[:-2]), *map(int, row.split()[-2:])) for row in rows}
        card = {
            (f"{row['values']} {row['n_rows']:,}", row["unconstrained"], row["points"])
            for row in point["card"][1:]
        }
        assert {row for row in card if any(row[1:])} <= cells <= card
    assert any(before != after for _, before, after in cells)
    rows = pl.DataFrame(point["card"][1:])
    change = pl.col("points").cast(float) - pl.col("unconstrained")
    applicants = rows.select("column", change.repeat_by("n_rows")).filter(rows["n_rows"] > 0)
    means = applicants.explode("points").group_by("column")
    means = means.agg((pl.col("points") - pl.col("points").mean()).abs().mean())
    headings = page.locator("#card thead th:first-child:visible").all_inner_texts()
    ranked = [f"{name}\nmean change {mean:.1f}" for name, mean in means.sort("points").rows()]
    assert headings == ranked[::-1][: len(headings)]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_an_erasers_page_says_what_a_search_index_keeps(visit, report):
    frame = make_lending(600).frame["age", "loan_amount", "community"]
    found = report(frame, "--sensitive community --eraser --linear")
    page, kept = visit(found.page), chosen(found)["neighbors_kept"]
    assert f"Rows keep {kept:.0%} of their nearest" in page.locator(".finding").inner_text()
    assert page.get_by_role("img", name="Neighbours kept against").is_visible()


def test_a_ratios_slider_runs_the_way_its_plot_does(visit, report):
    page = visit(report(LOANS, f"{OPTIONS} --linear --min-ratio 0.8").page)
    assert shown(page)[1][-2:] == ["--min-ratio", "0.8"]
    before = page.locator("#frontier .mark.chosen:visible").bounding_box()["x"]
    page.get_by_role("slider").press("End")
    assert shown(page)[1][-2:] == ["--min-ratio", "1"]
    assert page.locator("#frontier .mark.chosen:visible").bounding_box()["x"] > before
