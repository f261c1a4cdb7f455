import contextlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from invarep.cli.app import run
from invarep.datasets import make_lending
from tests.report.names import COMPARED, NAMES

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass(frozen=True)
class Report:
    folder: Path
    data: dict  # frontier.json

    @property
    def page(self):
        return self.folder / "report.html"

    @property
    def points(self):
        return self.data["curves"][0]["points"]


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Run `invarep frontier` on a frame, with these options and then these words."""

    def write(frame, options, *words):
        folder = tmp_path_factory.mktemp("report")
        frame.write_parquet(folder / "rows.parquet")
        with contextlib.chdir(folder):
            assert run(["frontier", "rows.parquet", "--out", ".", *options.split(), *words]) == 0
        text = (folder / "frontier.json").read_text()
        return Report(folder, json.loads(text, parse_constant=pytest.fail))

    return write


@pytest.fixture(scope="session")
def awkward(report):
    """A frontier in which everything that a user can name has an awkward name."""
    loans = make_lending(3000).frame
    y = loans["outcome"].replace({"repaid": NAMES[0], "defaulted": "$\\nope$"})
    s = pl.Series(np.resize(NAMES, 3000))
    s = s.zip_with(loans["community"] == "Majority", pl.Series([NAMES[1]]))
    decided = pl.Series(np.where(loans["current_score"] > 0.5, NAMES[0], "$\\nope$"))
    frame = loans.select("credit_score", "district", "annual_income").with_columns(
        y.alias("y"),
        s.alias(NAMES[4]),
        *(decided.alias(name) for name in COMPARED),
    )
    words = ["--sensitive", NAMES[4], "--favorable", NAMES[0]]
    words += [f"--compare={name}" for name in COMPARED]
    return report(frame, "--target y --linear --max-gap 0.05", *words)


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
