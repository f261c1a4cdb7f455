import shlex
from typing import NamedTuple

import polars as pl
import pytest

from invarep.cli.app import run
from invarep.datasets import make_lending


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder, expecting this exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)

    def call(line, *words, status=0):
        result = Result(run([*shlex.split(line), *map(str, words)]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture(scope="session")
def loans():
    columns = "loan_id age annual_income credit_score district community current_score outcome"
    return make_lending(600).frame.select(columns.split())


@pytest.fixture
def data(loans, tmp_path):
    loans.write_csv(tmp_path / "loans.csv")
    return tmp_path / "loans.csv"


@pytest.fixture(scope="session")
def model(loans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    loans.write_csv(folder / "loans.csv")
    options = "--target outcome --sensitive community --drop current_score --max-gap 0.1"
    words = ["fit", str(folder / "loans.csv"), "--out", str(folder / "model"), *options.split()]
    assert run(words) == 0
    return folder / "model"


@pytest.fixture
def audited(command):
    """Audit copies of a few rows, each a group of its own, and give each row's selection rate."""

    def call(columns, *words, copies=30, status=0):
        frame = pl.DataFrame(columns).with_columns(row=pl.format("r{}", pl.int_range(pl.len())))
        pl.concat([frame] * copies).write_parquet("rows.parquet")
        line = "audit rows.parquet --sensitive row --min-group-size 1 --out out"
        result = command(line, *words, status=status)
        if status:
            return result.err
        rates = dict(pl.read_csv("out/audit.csv")["group", "selection_rate"].rows())
        return [rates.get(row) for row in frame["row"]]

    return call
