import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from invarep import load
from invarep.datasets import make_lending

COLUMNS = ["annual_income", "credit_score", "debt_to_income", "district", "community", "outcome"]
KNOWN = "--groups community=Majority,Minority"
FIT = "fit --target outcome --sensitive community --max-gap 0.05"


@pytest.fixture
def small_batches(monkeypatch):
    """Batches and samples far shorter than the file, as they are for a large one."""
    monkeypatch.setattr("invarep.cli.passes.BATCH_CELLS", 12_000)
    monkeypatch.setattr("invarep.data.rows.SURVEY_ROWS", 1_000)
    monkeypatch.setattr("invarep.predictors.decisions.DecisionSettings.sample_rows", 3_000)


def write_parts(frame, folder, rows=500):
    Path(folder).mkdir()
    for i, part in enumerate(frame.iter_slices(rows)):
        part.write_parquet(f"{folder}/{i}.parquet")


def test_a_sorted_file_gives_the_quality_of_a_shuffled_one(command, small_batches):
    frame, new = (make_lending(8_000, seed).frame.select(COLUMNS) for seed in (0, 1))
    quality = {}
    for order in ("shuffled", "community", "outcome"):
        write_parts(frame if order == "shuffled" else frame.sort(order, "credit_score"), order)
        command(FIT, order, "--out", "model")
        predicted = load("model").predict(new)
        minority = (new["community"] == "Minority").to_numpy()
        rates = [np.mean(predicted[rows] == "repaid") for rows in (minority, ~minority)]
        quality[order] = np.mean(predicted == new["outcome"].to_numpy()), np.ptp(rates)
    accuracies, gaps = zip(*quality.values(), strict=True)
    assert min(accuracies) > (new["outcome"] == "repaid").mean() + 0.03
    assert np.ptp(accuracies) < 0.01
    assert max(gaps) < 0.08


def test_counts_and_compared_rows_span_the_batches(command, loans, monkeypatch):
    monkeypatch.setattr("invarep.cli.passes.BATCH_CELLS", 1_000)
    row = pl.int_range(pl.len())
    frame = loans.with_columns(community=pl.when(row >= 150).then("community"), oracle="outcome")
    write_parts(frame.with_row_index("n"), "parts", rows=100)  # the first batch is left out whole
    result = command(
        f"frontier parts --target outcome --sensitive community {KNOWN} --compare oracle --out out"
    )
    assert "450 used. Left out: 150 outside community=" in result.out
    assert "n, an identifier" in result.out
    curves = json.loads(Path("out/frontier.json").read_text())["curves"]
    assert curves[1]["points"][0]["utility"] == 1


def test_compared_rows_outside_the_sample_are_read_again(command, monkeypatch):
    monkeypatch.setattr("invarep.cli.passes.BATCH_CELLS", 1_000)
    monkeypatch.setattr("invarep.frontier.holdout._most_rows", lambda *_: 200)
    frame = make_lending(4_000).frame.select("age", "credit_score", "community", "outcome")
    known = pl.when(pl.int_range(pl.len()) % 9 > 0).then("community")
    write_parts(frame.with_columns(community=known, oracle="outcome"), "parts")
    line = f"frontier parts --target outcome --sensitive community {KNOWN} --compare oracle"
    command(f"{line} --test age>=55 --out out")
    curves = json.loads(Path("out/frontier.json").read_text())["curves"]
    assert curves[1]["points"][0]["utility"] == 1


def test_a_cluster_gives_the_local_result(command, loans):
    distributed = pytest.importorskip("distributed")
    known = pl.when(pl.int_range(pl.len()) >= 250).then("community")
    row = pl.int_range(pl.len())
    frame = loans.with_columns(community=known, oracle="outcome", home=row // 2, count=1 + row % 2)
    frame = frame.drop("current_score")
    write_parts(frame, "parts", rows=200)
    trace = "frontier parts --target outcome --sensitive community --compare oracle"
    trace += f" {KNOWN} --drop count --test home>=265"
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        there = "--scheduler", cluster.scheduler_address
        for name, words in (("here", ()), ("there", there)):
            line = f"{FIT} parts {KNOWN} --drop oracle --subject home --weight count --out {name}"
            assert "350 used" in command(line, *words).out
            command(f"predict {name} parts --keep loan_id --scores --out {name}.csv", *words)
        traced = command(f"{trace} --out out", *there)
    here, there = pl.read_csv("here.csv"), pl.read_csv("there.csv")
    assert there["loan_id"].equals(loans["loan_id"])
    np.testing.assert_allclose(there["probability_repaid"], here["probability_repaid"], atol=0.01)

    found = json.loads(Path("out/frontier.json").read_text())
    assert (found["n_train"], found["n_validation"], found["n_test"]) == (224, 56, 70)
    assert found["curves"][1]["points"][0]["utility"] == 1  # the held-out rows line up
    assert "127.0.0.1" not in traced.out + Path("out/report.html").read_text(encoding="utf-8")


def test_a_scheduler_without_dask_names_the_extra(command, data, monkeypatch):
    name = "invarep.distributed"
    monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "dask.array", None)
    error = command(f"{FIT} loans.csv --out model --scheduler none://", status=2).err
    assert "--scheduler needs Dask" in error
