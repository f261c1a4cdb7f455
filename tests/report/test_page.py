import shlex
from dataclasses import replace

import pytest

from invarep import (
    ConceptEraser,
    FairClassifier,
    FairRegressor,
    FairScorecard,
    KernelEncoder,
    audit,
    trace_frontier,
)
from invarep.datasets import make_lending
from invarep.report import write_audit, write_frontier
from invarep.report.findings import verdict_sentences
from tests.report.names import NAMES


def shown(page):
    panel = page.locator(".point:visible")
    return panel.locator("table").inner_text(), shlex.split(panel.locator("code").inner_text())


@pytest.mark.parametrize("width", [1000, 375])
def test_a_click_on_a_dot_shows_its_groups_and_command(visit, folder, awkward, width):
    page, point = visit(folder / "report.html", width), awkward[0].points[-1]
    before, command = shown(page)
    assert command[-2:] == ["--max-gap", "0.05"]
    page.locator("#frontier .mark:visible").last.click(force=True)
    table, command = shown(page)
    assert table != before
    assert all(f"{group.selection_rate:.1%}" in table for group in point.audit.tables[0].groups)
    assert command == ["invarep", "fit", *NAMES, "--max-gap", "0"]
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_keyboard_reaches_every_point(visit, folder, awkward):
    page = visit(folder / "report.html")
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    for point in awkward[0].points:
        assert float(shown(page)[1][-1]) == point.setting
        assert f"gap {point.gap:.3f}" in page.get_by_role("slider").get_attribute("aria-valuetext")
        page.keyboard.press("ArrowLeft")


def test_names_stay_text(visit, folder):
    page = visit(folder / "report.html")
    assert page.locator("script").count() == 1
    assert set(NAMES) <= set(page.locator("#frontier .wide text").all_text_contents())
    assert all(name in shown(page)[0] for name in NAMES)


def test_it_reads_in_order_without_javascript(visit, folder):
    page = visit(folder / "report.html", java_script_enabled=False)
    text = page.locator("main").inner_text()
    parts = ["Favourable outcome", "gives the target away", "With no constraint", "looks better"]
    parts += ["With a budget of 0.05", "other criteria", "proxies", "10 rows with no target"]
    assert sorted(parts, key=text.index) == parts
    assert not page.locator("#dial").is_visible()


@pytest.mark.parametrize(
    ("estimator", "option", "expected"),
    [(FairRegressor(), "--max-gap", "Mean prediction"), (KernelEncoder(), "--tau", "probe")],
)
def test_regressors_and_encoders_get_their_own_views(
    visit, awkward, tmp_path, estimator, option, expected
):
    loans = make_lending(1000)
    s = loans.sensitive_features
    frontier = trace_frontier(estimator, loans.X, loans.p_repaid, sensitive_features=s, n_points=2)
    page = visit(write_frontier(frontier._tradeoff, tmp_path, awkward[1])[-1])
    assert expected in page.locator(".point:visible").inner_text()
    assert shown(page)[1][-2] == option


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_an_audit_marks_small_and_unknown_groups(visit, awkward, tmp_path):
    s = [NAMES[0]] * 50 + ["b"] * 44 + ["c"] * 4 + [None] * 2
    found = audit([0, 1] * 50, [1] * 60 + [0] * 40, sensitive_features=s)
    text = visit(write_audit(found, tmp_path, awkward[1])[-1]).locator("main").inner_text()
    assert f"Against “{NAMES[0]}”" in text
    assert "small, not in the gap" in text
    assert "unknown, not in the gap" in text


def test_the_finding_and_its_warnings_follow_the_chosen_point(visit, awkward, tmp_path):
    tradeoff = awkward[0]._tradeoff
    points = (*tradeoff.points[:-1], replace(tradeoff.points[-1], notes=("Beware of this one.",)))
    curves = (replace(tradeoff.curves[0], points=points), *tradeoff.curves[1:])
    page = visit(write_frontier(replace(tradeoff, curves=curves), tmp_path, awkward[1])[-1])
    finding, mark = page.locator(".finding"), page.locator("#frontier .mark:visible").last
    assert "A budget of 0.05 takes" in finding.inner_text()
    assert "Beware" not in finding.inner_text()
    mark.scroll_into_view_if_needed()
    place = mark.bounding_box()["y"]
    mark.click(force=True)
    assert mark.bounding_box()["y"] == pytest.approx(place, abs=1)
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        assert "A budget of 0 takes" in finding.inner_text()
        assert "Beware" in finding.inner_text()
        assert "budget of 0.05" not in finding.inner_text()
        assert "with a budget of 0\n" in page.locator(".swapped:visible").first.inner_text()


@pytest.mark.parametrize(("media", "width"), [("screen", 1280), ("print", 672)])
def test_every_table_fits_a_desktop_and_a_sheet_of_a4(visit, folder, media, width):
    page = visit(folder / "report.html", width)
    page.emulate_media(media=media)
    overflows = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert set(page.locator(".scroll:visible").evaluate_all(overflows)) == {0}


def test_a_compared_models_section_stands_alone(visit, folder, awkward):
    text = visit(folder / "report.html").locator(".other-model").first.inner_text()
    verdict = awkward[0].verdicts[0]
    assert verdict_sentences(verdict)[0] in text
    assert f"rest on {verdict.compared.n_rows} test rows" in text
    assert f"it selects {verdict.swaps.overall.n_in} that" in text


def test_every_figure_of_a_point_is_explained_beside_it(visit, folder):
    page = visit(folder / "report.html")
    named = page.locator(".point:visible dt").all_inner_texts()
    assert set(named) == set(page.locator("section:has(.point) .aside b").all_inner_texts())


def test_a_scorecards_points_follow_the_chosen_budget(visit, awkward, tmp_path):
    loans = make_lending(1500)
    X, s = loans.X["credit_score", "district", "annual_income"], loans.sensitive_features
    frontier = trace_frontier(FairScorecard(1), X, loans.y, sensitive_features=s, n_points=2)
    page = visit(write_frontier(frontier._tradeoff, tmp_path, awkward[1])[-1], 375)
    for point, key in ((frontier.points[0], "End"), (frontier.points[-1], "Home")):
        page.get_by_role("slider").press(key)
        rows = page.locator("#card tbody tr:visible").all_inner_texts()
        cells = {(row.split("\t")[0], *map(int, row.split()[-2:])) for row in rows}
        card = {(row.values, row.unconstrained, row.points) for row in point.card[1:]}
        assert {row for row in card if any(row[1:])} <= cells <= card
    assert any(before != after for _, before, after in cells)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
def test_an_erasers_page_says_what_a_search_index_keeps(visit, awkward, tmp_path):
    loans = make_lending(600)
    X, s = loans.X["age", "loan_amount"], loans.sensitive_features
    eraser = ConceptEraser(kernel="linear")
    frontier = trace_frontier(eraser, X, None, sensitive_features=s, n_points=2)
    page = visit(write_frontier(frontier._tradeoff, tmp_path, awkward[1])[-1])
    kept = frontier.points[-1].neighbors_kept
    assert f"Rows keep {kept:.0%} of their nearest" in page.locator(".finding").inner_text()
    assert page.get_by_role("img", name="Neighbours kept against").is_visible()


def test_a_ratios_slider_runs_the_way_its_plot_does(visit, awkward, tmp_path):
    loans, estimator = make_lending(1500), FairClassifier(min_ratio=0.8, kernel="linear")
    s = loans.sensitive_features
    frontier = trace_frontier(estimator, loans.X, loans.y, sensitive_features=s, n_points=4)
    page = visit(write_frontier(frontier._tradeoff, tmp_path, awkward[1])[-1])
    assert shown(page)[1][-2:] == ["--min-ratio", "0.8"]
    before = page.locator("#frontier .mark.chosen:visible").bounding_box()["x"]
    page.get_by_role("slider").press("End")
    assert shown(page)[1][-2:] == ["--min-ratio", "1"]
    assert page.locator("#frontier .mark.chosen:visible").bounding_box()["x"] > before
