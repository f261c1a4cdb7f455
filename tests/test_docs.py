import doctest
import re
import runpy
import shlex
import sys
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

from invarep.cli.app import run

pytestmark = pytest.mark.filterwarnings("error::invarep.InvarepWarning")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if b">>>" in path.read_bytes()
]


def text_of(page):
    return page.read_text(encoding="utf-8")


def steps(page):
    """A page's Python, and its command lines but for the paper's long ones."""
    for language, code in BLOCK.findall(text_of(page)):
        if language == "python":
            yield code
        elif page.name != "paper.md":
            lines = code.replace("\\\n", "").splitlines()
            lines = (shlex.split(line, comments=True) for line in lines)
            yield from (words[1:] for words in lines if words[:1] == ["invarep"])


@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {}
    for step in steps(page):
        if isinstance(step, str):
            exec(compile(step, page.name, "exec"), names)
        else:
            assert run(step) == 0, step
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    quoted = "".join(re.findall(r"^```text\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL))
    assert [line for line in quoted.splitlines() if line.split() not in printed] == []


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_hold(module):
    assert doctest.testmod(import_module(module)).failed == 0


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(PAGES[0])] == []


def test_the_embeddings_example_hides_what_leace_leaves(monkeypatch, capsys):
    models = pytest.importorskip("sentence_transformers")
    try:
        models.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    except OSError as error:
        pytest.skip(f"needs the pretrained model: {error}")
    monkeypatch.setattr(sys, "argv", ["erase_the_site.py"])
    runpy.run_path(str(ROOT / "examples" / "erase_the_site.py"), run_name="__main__")
    figures = re.findall(
        r"(\w+) +sentiment accuracy (\S+) +site probe (\S+)", capsys.readouterr().out
    )
    accuracy, probe = ({row[0]: float(row[i]) for row in figures} for i in (1, 2))
    assert probe["InvariantEncoder"] < 0.45 < 0.9 < min(probe["embeddings"], probe["LEACE"])
    assert accuracy["InvariantEncoder"] > 0.95
