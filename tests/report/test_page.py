import shlex

import pytest

from invarep import FairRegressor, KernelEncoder, audit, trace_frontier
from invarep.datasets import make_lending
from invarep.report import write_audit, write_frontier
from tests.report.names import NAMES


def shown(page):
    panel = page.locator(".point:visible")
    return panel.locator("table").inner_text(), shlex.split(panel.locator("code").inner_text())


@pytest.mark.parametrize("width", [1000, 375])
def test_a_click_on_a_dot_shows_its_groups_and_command(visit, folder, awkward, width):
    page, point = visit(folder / "report.html", width), awkward[0].points[-1]
    before, command = shown(page)
    assert command[-2:] == ["--max-gap", "0.05"]
    page.locator(".mark:visible").last.click(force=True)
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
    parts = ["Favourable outcome", "gives the target away", "With no constraint", "flatter"]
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
    assert f"0.23 times as often as “{NAMES[0]}”" in text
    assert "small, not in the gap" in text
    assert "unknown, not in the gap" in text
