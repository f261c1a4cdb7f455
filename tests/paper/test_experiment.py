import json
from dataclasses import replace

import polars as pl
import pytest

from invarep import InputError
from invarep.cli import app
from invarep.paper import experiment, load_splits
from invarep.paper.experiment import run_experiment
from invarep.paper.methods import METHODS, Method
from invarep.paper.points import read_points
from invarep.paper.protocol import TASKS, protocol_for

SMALL = ["--quick", "--seeds", "1", "--epochs", "1", "--tau", "0.8", "--tau", "0"]
FILES = [
    "curves.png",
    "dimensions.png",
    "objective.png",
    "points.csv",
    "results.json",
    "spread.png",
    "summary.csv",
]


def run(*arguments):
    assert app.run(["reproduce", *map(str, arguments)]) == 0


def test_the_synthetic_command_writes_every_file(few_rows, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    run("synthetic", *SMALL, "--out", tmp_path)
    result = capsys.readouterr()
    assert sorted(file.name for file in tmp_path.glob("*.*")) == FILES
    assert "synthetic-classes, seed 0: tuning ARL" in result.err
    assert "L dominates D in dep_y against dep_s: not judged with one seed." in result.out

    document = json.loads((tmp_path / "results.json").read_text())
    assert len(document["points"]) == len(read_points(tmp_path)) == 2 * (6 * 2 + 2)
    assert document["protocols"]["synthetic-classes"]["taus"] == [0, 0.8]
    for found in document["searches"]:
        assert {**found["chosen"], "tau": 0.5} in [trial["settings"] for trial in found["trials"]]

    run("synthetic", *SMALL, "--settings", tmp_path, "--out", tmp_path)
    assert "tuning" not in capsys.readouterr().err
    assert json.loads((tmp_path / "results.json").read_text())["points"] == document["points"]


def test_as_published_runs_the_papers_curves_with_every_positive_eigenvalue(monkeypatch, tmp_path):
    monkeypatch.setattr("invarep.paper.protocol.SYNTHETIC_ROWS", (200, 100, 100))
    run("synthetic", *SMALL, "--as-published", "--out", tmp_path)
    points = pl.read_csv(tmp_path / "points.csv")
    assert set(points["method"]) == {"L", "D", "Spectral-ARL", "ARL", "Constant"}
    solved = points.filter(pl.col("n_positive") > 0)
    assert solved.height >= 6
    assert solved["dimension"].equals(solved["n_positive"])


@pytest.mark.parametrize("task", TASKS)
def test_as_published_saves_no_time(task):
    protocol = protocol_for(task, as_published=True)
    assert protocol.epochs == protocol.adversarial_epochs == 500
    assert protocol.patience is protocol.n_features is protocol.kept_share is None


def test_adult_has_every_curve_under_the_bound(few_rows, data_dir, tmp_path):
    run("adult", *SMALL, "--data", data_dir, "--out", tmp_path)
    points = pl.read_csv(tmp_path / "points.csv")
    assert set(points["method"]) == set(METHODS)
    bound = points.filter(method="Label-space bound")
    assert bound["accuracy"][0] < bound["accuracy"][-1]
    for accuracy, dpv in points.select("accuracy", "dpv").drop_nulls().rows():
        assert (bound.filter(pl.col("dpv") >= dpv)["accuracy"] >= accuracy).all()


@pytest.fixture
def recorded(few_rows, monkeypatch, tmp_path):
    """Runs one method on three seeds, and returns the seeds they were tuned on, and its calls."""
    rows = load_splits("synthetic-classes")
    monkeypatch.setattr(experiment, "TASKS", ("synthetic-classes", "adult"))
    monkeypatch.setattr(experiment, "verdicts", lambda task, points: ())
    monkeypatch.setattr(experiment, "_tables_and_figures", lambda points: {})
    monkeypatch.setattr(
        experiment, "load_splits", lambda task, seed, folder: replace(rows, task=task, seed=seed)
    )

    def run(name="synthetic", killed_at=None, **options):
        calls = []

        def tune(bench):
            calls.append(f"tune {bench.splits.seed}")
            return {"chosen": {"tuned_on": bench.splits.seed}, "trials": []}

        def trace(bench, settings):
            if bench.splits.seed == killed_at:
                raise KeyboardInterrupt
            calls.append(f"trace {bench.splits.seed}")
            return [bench.point(settings["tuned_on"])]

        monkeypatch.setattr(experiment, "METHODS", {"Recorder": Method(trace, tune)})
        results = run_experiment(name, tmp_path, seeds=3, **options)
        return [point.setting for point in results.points], calls

    return run


TRACES = ["trace 0", "trace 1", "trace 2"]


def test_a_killed_run_resumes_with_the_settings_that_it_had_chosen(recorded):
    with pytest.raises(KeyboardInterrupt):
        recorded(killed_at=1)
    assert recorded() == ([0, 0, 0], TRACES[1:])


def test_a_changed_protocol_reuses_only_what_it_leaves_valid(recorded):
    recorded()
    assert recorded(taus=[0.1])[1] == TRACES
    assert recorded(epochs=1)[1] == ["tune 0", *TRACES]


def test_given_settings_replace_the_search_and_the_curves_that_it_led_to(recorded, tmp_path):
    recorded()
    file = tmp_path / "results.json"
    file.write_text(file.read_text().replace('"tuned_on": 0', '"tuned_on": 7'))
    assert recorded(settings=tmp_path) == ([7, 7, 7], TRACES)


def test_each_seed_of_adult_is_tuned_on_its_own_rows(recorded):
    assert recorded("adult")[0] == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "seeds cannot be 0"),
        ({"epochs": 2.5}, "epochs cannot be 2.5"),
        ({"taus": [0.5, 1]}, "below 1"),
        ({"taus": [float("nan")]}, "below 1"),
        ({"settings": "absent"}, "does not hold the settings"),
        ({"device": "abacus"}, "cannot use the device"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_experiment("synthetic", tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_file_is_refused_as_the_output_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot make the folder"):
        run_experiment("synthetic", tmp_path / "file")
