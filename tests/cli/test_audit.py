import hashlib
import json
import re
import warnings
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest

from invarep import audit

AUDIT = "audit loans.csv --sensitive community --out out"


def written():
    return json.loads(Path("out/audit.json").read_text())


def assert_as_in_python(*columns, **arguments):
    with warnings.catch_warnings(action="ignore"):
        expected = json.loads(json.dumps(audit(*columns, **arguments).to_dict()))
    del expected["notes"]  # which name options in one, and arguments in the other
    assert {key: written()[key] for key in expected} == expected


@pytest.fixture
def applicants(loans, tmp_path):
    row, approved = pl.int_range(pl.len()), pl.col("current_score") >= 0.6
    frame = loans.with_columns(
        outcome=pl.when(approved).then("outcome"),
        decision=pl.when(approved).then(pl.lit("repaid")).otherwise(pl.lit("defaulted")),
        approved=approved,
        product=pl.format("P{}", row % 2),
        sex=pl.format("S{}", row // 7 % 2),
        household=row // 3,
        count=1.0 + row % 4,
        minority=0.1 + 0.7 * (pl.col("community") == "Minority"),
    ).with_columns(majority=1 - pl.col("minority"))
    frame.write_csv(tmp_path / "loans.csv")
    return frame


def test_every_option_means_what_its_argument_does(command, applicants):
    result = command(
        f"{AUDIT} --sensitive sex --each-attribute --reference majority --reference sex=S1 "
        "--target outcome --favorable repaid --prediction decision --score current_score "
        "--within product --weight count --weight-type sampling --subject household "
        "--min-ratio 0.9"
    )
    assert "selective" in result.err + result.out
    assert_as_in_python(
        applicants["outcome"],
        applicants["decision"],
        sensitive_features=applicants["community", "sex"],
        favorable_label="repaid",
        intersections=False,
        reference_group={"community": "Majority", "sex": "S1"},
        scores=applicants["current_score"],
        control_features=applicants["product"],
        sample_weight=applicants["count"],
        weight_type="sampling",
        subjects=applicants["household"],
        min_ratio=0.9,
    )


def test_the_declined_count_although_they_have_no_outcome(command, applicants):
    rates = applicants.group_by("community").agg(pl.mean("approved"))["approved"]
    for options in ("--target outcome --favorable repaid", ""):
        command(f"{AUDIT} --prediction approved {options}")
        assert written()["gap"] == pytest.approx(rates.max() - rates.min())


def test_a_score_alone(command, applicants):
    command(f"{AUDIT} --score current_score")
    s, scores = applicants["community"], applicants["current_score"]
    assert_as_in_python(None, None, sensitive_features=s, scores=scores)


@pytest.mark.parametrize("reference", [None, "minority"])
def test_groups_known_as_probabilities(command, applicants, reference):
    options = "--sensitive-probabilities minority,majority --prediction approved"
    command(f"audit loans.csv {options} --out out", *["--reference", reference] * bool(reference))
    s = applicants["minority", "majority"]
    assert_as_in_python(
        None,
        applicants["approved"],
        sensitive_features=s,
        sensitive_type="probabilities",
        reference_group=reference,
    )


def test_whole_numbers_are_codes_or_a_quantity_as_the_user_says(command, loans):
    office = pl.int_range(pl.len()) % 24
    loans.with_columns(community=office, approved=office % 2).write_csv("loans.csv")
    line = f"{AUDIT} --prediction approved --min-group-size 20"
    assert "--sensitive-type categorical" in command(line, status=2).err
    assert "codes" not in command(f"{line} --sensitive-type continuous").err
    command(f"{line} --sensitive-type categorical")
    assert written()["gap"] == 1


@pytest.mark.parametrize(
    ("options", "favourable"),
    [
        ("--prediction stage", None),
        ("--prediction stage --favorable advanced", "'Advanced'"),
        ("--prediction is_default --target is_default", None),
        ("--prediction stage=Rejected", None),
        ("--prediction stage=Advanced", "True"),
        ("--prediction outcome --target outcome", "'repaid'"),
    ],
)
def test_the_good_outcome_is_shown_only_where_it_is_plain(command, loans, options, favourable):
    bad = pl.col("outcome") == "defaulted"
    stage = pl.when(bad).then(pl.lit("Rejected")).otherwise(pl.lit("Advanced"))
    loans.with_columns(stage=stage, is_default=bad.cast(int)).write_csv("loans.csv")
    said = command(f"{AUDIT} {options}").out
    assert re.findall(r"^Favourable +(\S+)", said, re.MULTILINE) == [favourable] * bool(favourable)


def test_the_record_redoes_the_run(command, applicants):
    command(
        "audit",
        Path("loans.csv").resolve(),
        *["--sensitive", "age>=40", "--score", "current_score", "--out", "out"],
    )
    first = written()
    record = first["data"]["record"]
    assert record["sha256"] == hashlib.sha256(Path("loans.csv").read_bytes()).hexdigest()
    assert (record["version"], record["seed"]) == (version("invarep"), 0)
    assert str(Path.cwd()) not in json.dumps(first)
    command("", *record["command"][1:])
    assert written() == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "nothing to audit"),
        ("--prediction approved --reference Minorty", "Did you mean 'Minority'"),
        ("--prediction approved --sensitive sex --reference S3", "is not a group"),
        ("--prediction approved --criterion equalized_odds", "target"),
        ("--prediction approved --weight sex", "does not hold numbers"),
        ("--prediction approved --sensitive-probabilities minority", "do not go together"),
        ("--score sex", "--score"),
    ],
)
def test_a_mistake_is_one_message(command, applicants, options, message):
    assert message in command(f"{AUDIT} {options}", status=2).err.splitlines()[-1]


@pytest.mark.parametrize(
    ("prediction", "reading"),
    [
        ("'current_score>=0.6'", "predicting 0 where true"),
        ("'current_score<0.6'", "predicting 1 where true"),
        ("approved", "predicting 0 where true"),
        ("label", "predicted classes"),
    ],
)
def test_an_audit_lines_predictions_up_with_the_classes(command, loans, prediction, reading):
    approved = pl.col("current_score") >= 0.6
    frame = loans.with_columns(
        default=(pl.col("outcome") == "defaulted").cast(int),
        approved=approved,
        label=approved.not_().cast(float),
    )
    frame.write_csv("loans.csv")
    result = command(f"{AUDIT} --target default --favorable 0 --prediction {prediction}")
    s = frame["community"]
    direct = audit(frame["default"], frame["label"], sensitive_features=s, favorable_label=0)
    assert reading in result.out
    assert re.search(rf"accuracy +{direct.utility:.3f}", result.out)
    assert re.search(rf"parity gap +{direct.gap:.3f}", result.out)
    assert f"{direct.tables[0].groups[0].selection_rate:.3f}" in result.out
    assert {file.name for file in Path("out").iterdir()} == {
        "audit.json",
        "audit.csv",
        "report.html",
    }


def test_an_audit_shows_unknown_groups_and_asks_for_a_cutoff(command, loans):
    known = pl.when(pl.int_range(pl.len()) >= 40).then("community")
    loans.with_columns(community=known).write_csv("loans.csv")
    line = f"{AUDIT} --target outcome --prediction"
    result = command(line, "current_score>0.6", "--true-means", "defaulted")
    assert re.search(r"unknown.* 40 ", result.out)
    assert "predicting 'defaulted' where true" in result.out
    assert "--prediction 'current_score>=" in command(line, "current_score", status=2).err


def test_nothing_that_is_written_quotes_a_skipped_line(command, loans):
    header, body = loans.write_csv().split("\n", 1)
    units = ",".join(["(secret)"] * loans.width)
    Path("loans.csv").write_text(f"A secret title\n\n{header}\n{units}\n{body}\nA secret note\n")
    assert command(f"{AUDIT} --score current_score").err.count("Skipped") == 3
    command("fit loans.csv --target outcome --sensitive community --out out/model")
    assert not any(b"secret" in file.read_bytes() for file in Path("out").iterdir())
