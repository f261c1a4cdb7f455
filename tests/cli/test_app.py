"""What only a real process shows: imports, signals, pipes, terminals and a full disk."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from textwrap import dedent

import polars as pl
import pytest

from invarep import load

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def invarep(*words, before="", **how):
    script = f"{dedent(before)}\nfrom invarep.cli import main\nmain()"
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    env["TERM"] = "xterm"
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": env} | how
    return subprocess.run([sys.executable, "-c", script, *map(str, words)], text=True, **how)


def imported_by(*words):
    line = [sys.executable, "-X", "importtime", "-m", "invarep", *map(str, words)]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize("words", [["--help"], ["frontier", "--help"], ["--version"]])
def test_help_imports_no_numerical_stack(words):
    imported = imported_by(*words)
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "polars", "sklearn", "matplotlib", "torch"}


def test_serving_imports_nothing_that_only_a_fit_needs(command, data):
    """Importing any of SciPy's subpackages takes about as long as NumPy and polars together."""
    kinds = {
        "--target outcome": "predict --scores",
        "--target outcome --scorecard": "predict --scores --reasons 2",
        "--target current_score": "predict",
        "--target outcome --closed-form": "transform",
        "--target outcome --encoder": "transform",
        "--eraser": "transform",
    } | ({"--target outcome --trees": "predict --scores"} if find_spec("lightgbm") else {})
    lines = []
    for name, (options, use) in enumerate(kinds.items()):
        command(
            f"fit loans.csv --sensitive community --features age,annual_income --out {name}",
            *options.split(),
        )
        lines.append(f"{use} {name} loans.csv --out out.csv".split())
    script = f"""
        import sys
        from invarep.cli.app import run
        assert not any(map(run, {lines}))
        print(*sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True, check=True)
    imported = set(result.stdout.decode().split())
    assert "polars" in imported
    assert not imported & {"sklearn", "matplotlib", "lightgbm", "pandas", "torch", "jinja2"}
    assert not imported & {f"scipy.{name}" for name in ("linalg", "sparse", "special", "stats")}


@posix
def test_a_fresh_process_predicts_the_same_and_shows_progress(model, data, loans, tmp_path):
    ours, theirs = os.openpty()
    line = "predict", model, data, "--scores", "--out", tmp_path / "out.parquet"
    result = invarep(*line, stderr=theirs)
    assert result.returncode == 0
    assert b"Applying" in os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)
    scores = pl.read_parquet(tmp_path / "out.parquet").select(r"^probability_.*$").to_numpy()
    assert (scores == load(model).predict_proba(loans)).all()


@posix
def test_a_pipe_gets_the_rows_and_nothing_else(command, model, data):
    reading, writing = os.pipe()
    result = command("predict", model, data, "--out", f"/dev/fd/{writing}")
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert pl.read_csv(pipe.read()).shape == (600, 1)
    assert result.out == ""


@posix
def test_a_full_disk_leaves_the_old_file(model, data, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    result = invarep("predict", model, data, "--out", out, before=limit)
    assert result.returncode == 2
    (message,) = result.stderr.splitlines()
    assert "no room for the output" in message
    assert out.read_text() == "old"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["loans.csv", "out.csv"]


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_during_a_write_leaves_the_old_file(model, data, tmp_path, name):
    out, number = tmp_path / "out.csv", getattr(signal, name)
    out.write_text("old")
    hook = f"""
        import os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        os.fsync = lambda _: signal.raise_signal({number})
    """
    result = invarep("predict", model, data, "--out", out, before=hook)
    assert (result.stderr, out.read_text()) == ("", "old")
    assert result.returncode == (-number if name == "SIGKILL" else 128 + number)
    assert name == "SIGKILL" or not list(tmp_path.glob("*.partial"))


@posix
def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    result = invarep("--version", stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("fit --target outcome", {"invarep.metrics", "invarep.report", "sklearn.ensemble"}),
        ("audit --score current_score", {"invarep.estimators", "sklearn.ensemble"}),
    ],
)
def test_a_subcommand_imports_nothing_that_only_another_needs(data, tmp_path, line, unused):
    imported = imported_by(*line.split(), data, "--sensitive=community", "--out", tmp_path / "out")
    assert "invarep.cli.problem" in imported
    assert not imported & {*unused, "matplotlib"}


def test_a_value_may_begin_with_a_dash(command, data):
    line = "audit loans.csv --sensitive community --score age --out out"
    assert "no column '-x'" in command(line, "--missing", "-9,x", "--within", "-x", status=2).err
