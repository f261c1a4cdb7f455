import re
from inspect import signature
from pathlib import Path

import polars as pl
import pytest

from invarep import audit
from invarep.cli.fitting import RECIPES
from invarep.cli.options import DECLARED, flag_of

PASSED_ON = {name: declared for name, declared in DECLARED.items() if declared.argument}


@pytest.mark.parametrize("name", PASSED_ON)
def test_an_option_names_an_argument_that_exists(name):
    argument, commands = PASSED_ON[name].argument, PASSED_ON[name].commands
    assert "fit" not in commands or any(recipe.takes(argument) for recipe in RECIPES)
    assert "audit" not in commands or {name, argument} & set(signature(audit).parameters)


@pytest.mark.parametrize("name", ["frontier", "fit", "predict", "transform", "audit"])
def test_help_shows_the_options_that_were_declared_for_it(command, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "200")
    text = command(name, "--help").out
    shown = re.findall(r"^[│| *]+(--[\w-]+)", text, re.MULTILINE)
    assert "<bool>" not in text
    own = {flag_of(option) for option, declared in DECLARED.items() if name in declared.commands}
    assert set(shown) & set(map(flag_of, DECLARED)) == own


def test_the_manual_names_no_option_that_does_not_exist():
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / name).read_text("utf-8") for name in ("command.md", "formats.md"))
    assert set(re.findall(r"--\w[\w-]*", text)) <= {*map(flag_of, DECLARED), "--out", "--help"}


def test_the_examples_that_help_begins_with_run(command, loans, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert "Start with 'invarep demo'" in command("--help").out
    repaid = pl.col("outcome") == "repaid"
    table = loans.select("age", "annual_income", id="loan_id", sex="community", repaid=repaid)
    for name in ("loans", "new"):
        table.write_csv(f"{name}.csv")
    table.rename({"repaid": "hired"}).write_csv("jobs.csv")
    for name, more in [
        ("fit", ""),
        ("predict", ""),
        ("audit", ""),
        ("fit", "--closed-form"),
        ("transform", ""),
    ]:
        first_words = command(name, "--help").out.split("Example: invarep ")[1]
        command(f"{first_words.splitlines()[0]} {more}")


@pytest.mark.parametrize("name", ["audit", "transform", "fit"])
def test_help_speaks_only_of_what_the_subcommand_does(command, name):
    foreign = {"audit": "encoder|eraser|transform", "transform": "intersections", "fit": "audit"}
    assert not re.search(foreign[name], command(name, "--help").out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit --prediction a --prediction b", "--prediction is given 'a', 'b', but takes one"),
        ("audit --score a --score b", "--score is given"),
        ("fit --weight a --weight b", "--weight is given"),
        ("frontier --test a=1 --test b=1", "--test is given"),
        ("frontier --true-means 1", "--true-means needs --compare"),
        ("audit --score a --true-means 1", "--true-means needs --prediction"),
        ("audit --score a --min-ratio 80", "--min-ratio cannot be 80"),
        ("audit --score a --min-group-size -1", "--min-group-size cannot be -1"),
        ("audit --score a --date-order ymd", "begin with the year need neither"),
        ("audit --score a --within job site", "No option takes 'site'. Repeat an option"),
    ],
)
def test_a_mistaken_option_is_refused_before_the_file_is_opened(command, line, message):
    line = line.replace(" ", " absent.csv --sensitive sex --out out ", 1)
    assert message in command(line, status=2).err


def test_a_list_of_attributes_is_told_to_repeat_the_option(command, data):
    line = "audit loans.csv --score age --out out --sensitive"
    assert "once for each" in command(line, "community,district", status=2).err


def test_an_input_is_no_folder_for_the_results(command, data):
    line = "audit loans.csv --score age --sensitive community --out loans.csv"
    assert "loans.csv is a file" in command(line, status=2).err
