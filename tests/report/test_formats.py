"""A program that reads the JSON or CSV of any format still finds each of its fields."""

import json
from pathlib import Path

import polars as pl
import pytest

from invarep.report.tables import FORMAT
from tests.output_files import writing

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

STORED = sorted(Path(writing.__file__).parent.glob("format-*/*"))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    writing.write(folder, writing.AUDITS | writing.SINCE_FORMAT_2 | writing.SINCE_FORMAT_3)
    return folder


def leaves(path):
    """Each value of a file, with the keys and positions that lead to it."""

    def walk(node, *at):
        yield at, node
        if isinstance(node, dict | list):
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                yield from walk(child, *at, key)

    if path.suffix == ".csv":
        return dict(walk(pl.read_csv(path, infer_schema_length=None).to_dicts()))
    return dict(walk(json.loads(path.read_bytes())))


def kinds(path):
    """For each field, the kinds of value that it holds."""
    found = {}
    for at, value in leaves(path).items():
        field = tuple(key for key in at if isinstance(key, str))
        if not at or isinstance(at[-1], str):
            kind = float if type(value) is int else type(value)
            found.setdefault(field, set()).update({kind} - {type(None)})
    return found


def named(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("stored", STORED, ids=named)
def test_every_field_is_still_there_and_of_its_kind(stored, written):
    then, now = kinds(stored), kinds(written / stored.name)
    assert [f for f, held in then.items() if f not in now or not held <= now[f]] == []


@pytest.mark.parametrize("stored", [p for p in STORED if "audit" in p.name], ids=named)
def test_an_audit_gives_the_same_figures(stored, written):
    """But for noise floors, which come from random draws."""
    then = {at: v for at, v in leaves(stored).items() if type(v) is float}
    then = {at: value for at, value in then.items() if "noise_floor" not in at}
    now = leaves(written / stored.name)
    assert {at: now[at] for at in then} == pytest.approx(then)


def test_the_current_format_has_its_files(written):
    stored = [path.name for path in STORED if path.parent.name == f"format-{FORMAT}"]
    assert stored == sorted(path.name for path in written.iterdir())
