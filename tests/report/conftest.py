import shutil

import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, trace_frontier
from invarep.datasets import make_lending
from invarep.probing.screening import screen
from invarep.report import Context, write_frontier
from tests.report.names import NAMES

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def awkward():
    """A frontier in which everything that a user can name has an awkward name."""
    loans = make_lending(3000)
    y = loans.y.replace({"repaid": NAMES[0], "defaulted": "$\\nope$"})
    s = pl.Series(NAMES[4], np.resize(NAMES, 3000))
    s = s.zip_with(loans.sensitive_features["community"] == "Majority", pl.Series([NAMES[1]]))
    compare = dict.fromkeys(NAMES, loans.frame["current_score"] > 0.5)
    estimator = FairClassifier(0.05, kernel="linear")
    frontier = trace_frontier(
        estimator, loans.X, y, sensitive_features=s, compare=compare, n_points=6
    )
    context = Context(
        file_name=NAMES[0],
        target=NAMES[2],
        sensitive=[s.name],
        rows_read=3010,
        rows_used=3000,
        column_types=dict.fromkeys(NAMES, "number"),
        columns_left_out={NAMES[0]: "it was dropped"},
        rows_left_out={"with no target": 10},
        notes=NAMES,
        screening=screen(loans.X.with_columns(y.alias(NAMES[0])), y, sensitive_features=s),
        fit_command=["invarep", "fit", *NAMES],
    )
    return frontier, context


@pytest.fixture(scope="session")
def folder(awkward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_frontier(awkward[0]._tradeoff, folder, awkward[1])
    return folder


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("needs a browser: put chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a page. The test then fails on any console error, dialog or further request."""
    incidents, pages = [], []

    def visit(path, width=1000, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.on("console", lambda said: said.type == "error" and incidents.append(said.text))
        page.on("pageerror", lambda error: incidents.append(error))
        page.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url != path.as_uri() and incidents.append(sent.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert incidents == []
