import hashlib
import html
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from invarep import load

FRONTIER_FILES = {"frontier.json", "frontier.csv", "frontier.png", "report.html"}


def written(name):
    return json.loads(Path("out", name).read_text())


def suggested_command(result, place=0):
    """The first is for the marked point, and then comes one for each compared model's rival."""
    lines = [line for line in result.out.splitlines() if line.startswith("invarep fit")]
    return lines[place].removeprefix("invarep ")


def test_hostile_names_stay_text_and_the_suggested_command_runs(command, loans):
    names = {
        "outcome": "[red]it's",
        "community": "-<script>\u202e\t!",
        "current_score": "=1+1,\n$x$",
        "age": "\x1b[2Jage",
    }
    groups = pl.col("community").replace({"Minority": "\x1b]0;[/b]\x07"})
    loans.with_columns(groups).rename(names).write_parquet("my loans.parquet")
    result = command(
        "frontier 'my loans.parquet' --max-gap 0.1 --out out",
        f"--sensitive={names['community']}",
        *("--target", names["outcome"], "--compare", names["current_score"]),
    )
    assert "\x1b" not in result.out + result.err
    for text in ("[red]it's", "-<script>", r"=1+1,\n$x$", r"\x1b[2Jage", r"\x1b]0;[/b]\x07"):
        assert text in result.out
    assert {file.name for file in Path("out").iterdir()} == FRONTIER_FILES

    command(suggested_command(result))
    fitted = load("model.safetensors")
    assert fitted.max_gap == 0.1
    assert list(fitted.feature_names_in_) == [names["age"], *loans.columns[2:5]]

    command(suggested_command(result, 1))
    rival, (verdict,) = load("model.safetensors"), written("frontier.json")["verdicts"]
    assert (rival.max_gap, rival.selection_rate) == (verdict["max_gap"], verdict["selection_rate"])


def test_what_could_mislead_is_said_in_the_words_of_the_command(command, loans):
    leak = pl.col("outcome") == "repaid"
    side = pl.when(pl.int_range(pl.len()) >= 10).then("community").otherwise(pl.lit("Few"))
    loans.with_columns(leak=leak, community=side).write_csv("loans.csv")
    result = command("frontier loans.csv --target outcome --sensitive community --out out")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (result.out + result.err).count("Column 'leak' gives the target away") == 1
    assert page.count("gives the target away") == 1
    assert "lower --min-group-size" in page
    assert "min_group_size" not in page


def test_a_score_on_another_scale_than_the_target_is_pointed_out(command, data):
    line = "frontier loans.csv --target annual_income --sensitive community --out out"
    assert "on another scale" in command(line, "--compare", "current_score").out


def test_compared_predictions_stay_with_their_rows(command, loans):
    """Rows are left out above them, and a copy of the target must still be right every time."""
    known = pl.when(pl.int_range(pl.len()) % 7 > 0).then("community")
    loans.with_columns(community=known, oracle="outcome").write_csv("loans.csv")
    result = command(
        "frontier loans.csv --target outcome --sensitive community --compare oracle --out out",
        "--groups=community=Majority,Minority",
    )
    main, oracle = written("frontier.json")["curves"]
    assert oracle["points"][0]["utility"] == 1
    assert written("frontier.json")["data"].items() >= {"rows_read": 600, "rows_used": 514}.items()
    assert f"{main['points'][written('frontier.json')['chosen']]['utility']:.3f} [" in result.out
    assert max(point["utility"] for point in main["points"]) < 0.9


@pytest.mark.parametrize(
    ("options", "heading"),
    [
        ("--target annual_income", "--max-gap +R² +gap +floor"),
        ("--target outcome --closed-form", "--tau +accuracy +probe +selected +gap"),
    ],
)
def test_other_frontiers_fit_in_80_columns(command, data, monkeypatch, options, heading):
    monkeypatch.setenv("COLUMNS", "80")
    result = command(f"frontier loans.csv --sensitive community --out out {options}")
    assert re.search(heading, result.out)
    assert all(len(line) <= 80 or "invarep fit" in line for line in result.out.splitlines())
    command(suggested_command(result))


def test_a_budget_that_is_met_already_is_said_to_change_nothing(command, data):
    line = "frontier loans.csv --target outcome --sensitive community --max-gap 0.9 --out out"
    assert "A budget of 0.9 changes neither." in command(line).out


def test_test_rows_may_be_marked_by_a_column(command, loans):
    loans.with_columns(held=(pl.int_range(pl.len()) >= 450).cast(int)).write_csv("loans.csv")
    line = "frontier loans.csv --target outcome --sensitive community --features age --out out"
    assert "on 150 test rows" in command(line, "--test", "held").out
    assert "Give --test a condition" in command(line, "--test", "district", status=2).err


def test_a_report_is_never_written_over_the_data(command, loans):
    loans.write_csv("frontier.csv")
    line = "frontier frontier.csv --target outcome --sensitive community --out ."
    assert "is the input" in command(line, status=2).err


def test_the_demo_shows_both_halves_on_one_screen(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = command("demo --out out")
    lines = result.out.splitlines()
    assert (result.err, len(lines) <= 45, max(map(len, lines)) <= 80) == ("", True, True)
    assert {f.name for f in Path("out").iterdir()} == {*FRONTIER_FILES, "demo-loans.csv", "encoder"}
    assert {file.name for file in Path("out/encoder").iterdir()} == FRONTIER_FILES

    opening = " ".join(lines[:15])
    decisions, encoder = written("frontier.json"), written("encoder/frontier.json")
    assert decisions["findings"][0] in opening
    assert encoder["findings"][0] in opening
    assert decisions["verdicts"][0]["outcome"] == "found"
    chosen = encoder["curves"][0]["points"][encoder["chosen"]]
    bound = float(re.search(r"Certified: .*? above (0\.\d+)", opening)[1])
    assert chosen["gap"] < chosen["leakage"]["certified_gap"] <= bound < 0.1


def test_adult_as_published(command, data_dir):
    names = (
        "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,"
        "race,sex,capital-gain,capital-loss,hours-per-week,native-country,income"
    )
    line = f"frontier --names {names} --target income --sensitive sex --drop race --out out"
    assert re.search("accuracy +gap +floor", command(line, data_dir / "adult.data").out)
    free, *_, strict = written("frontier.json")["curves"][0]["points"]
    assert free["utility"] > 0.86 > strict["utility"] > 0.83
    assert free["gap"] > 0.15 > 0.03 > strict["gap"]


def test_a_review_with_declined_applicants_weights_and_a_test_period(command, loans):
    row = pl.int_range(pl.len())
    frame = loans.with_columns(
        outcome=pl.when(pl.col("current_score") >= 0.4).then("outcome"),
        year=2020 + row // 120,
        household=row // 2,
        count=1.0 + row % 3,
    )
    frame.write_csv("loans.csv")
    result = command(
        "frontier loans.csv --target outcome --sensitive community --min-ratio 0.8 --weight count "
        "--subject household --test year>=2024 --compare current_score>=0.4 --out out "
        "--true-means repaid"
    )
    found = written("frontier.json")
    assert (found["dial"], found["n_test"], found["data"]["rows_used"]) == ("min_ratio", 120, 600)
    assert "selective" in result.err
    tested = frame.filter(year=2024)
    rates = [
        np.average(group["current_score"] >= 0.4, weights=group["count"])
        for group in tested.partition_by("community")
    ]
    assert found["curves"][1]["points"][0]["gap"] == pytest.approx(np.ptp(rates))

    assert "selective" in command(suggested_command(result)).err
    fitted = load("model.safetensors")
    assert fitted.min_ratio == 0.8
    assert list(fitted.feature_names_in_) == loans.columns[1:5]


@pytest.mark.parametrize("folder", ["out", "far/away"])
def test_the_pages_commands_work_from_its_folder_and_redo_the_run(
    command, data, monkeypatch, folder
):
    command(f"frontier loans.csv --target outcome --sensitive community --seed 3 --out {folder}")
    first = json.loads(Path(folder, "frontier.json").read_text())
    page = Path(folder, "report.html").read_text(encoding="utf-8")
    *fits, again = (
        html.unescape(re.sub("<.*?>", "", line)).removeprefix("invarep ")
        for line in re.findall("<pre>(.*?)</pre>", page)
    )
    assert hashlib.sha256(data.read_bytes()).hexdigest() in page
    if folder == "out":
        command(again)
        assert written("frontier.json") == first
    monkeypatch.chdir(folder)
    command(fits[0])
    assert load("model.safetensors").random_state == 3
