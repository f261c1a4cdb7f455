import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, load
from invarep.models.file import ModelFile

FIT = "fit loans.csv --target outcome --sensitive community --out model"


def features(path="model"):
    return list(load(path).feature_names_in_)


def test_the_command_fits_what_python_would(model, loans):
    X = loans.select("age", "annual_income", "credit_score", "district")
    direct = FairClassifier(0.1).fit(X, loans["outcome"], sensitive_features=loans["community"])
    saved, extras = load(model), ModelFile.read(model).extras
    np.testing.assert_allclose(saved.predict_proba(X), direct.predict_proba(X), atol=1e-6)
    assert extras["target"] == ["outcome"]
    assert extras["sensitive"] == ["community"]
    assert extras["reader"]["separator"] == ","


def test_it_says_what_it_understood_and_left_out(command, loans):
    row = pl.int_range(pl.len())
    loans.with_columns(
        outcome=pl.when(row >= 7).then("outcome"),
        community=pl.when(row.is_between(5, 9).not_()).then("community"),
        recovered=pl.when(pl.col("outcome") == "defaulted").then("age"),
    ).write_csv("loans.csv")
    result = command(FIT)
    assert "590 used. Left out: 7 with no 'outcome', 3 with no 'community'" in result.out
    assert "Favourable  'repaid'" in result.out
    assert "1 categorical: district" in result.out
    assert "loan_id, an identifier" in result.out
    assert "'recovered' gives the target away by where it is missing" in result.err
    assert "loan_id" not in features()


def test_a_listed_identifier_stays_and_the_attribute_may_be_used(command, data):
    command(FIT, "--features", "loan_id,age", "--use-sensitive", "--categorical", "age")
    assert features() == ["loan_id", "age", "community"]
    assert set(load("model")._model.schema.kinds) == {"category"}


def test_options_reach_the_classifier(command, loans):
    loans.with_columns(outcome=(pl.col("outcome") == "defaulted").cast(int)).write_csv("loans.csv")
    command(
        f"{FIT} --favorable 0 --criterion equal-opportunity --balanced --selection-rate 0.6 "
        "--base-score current_score --features age --min-group-size 10 --seed 3 --max-gap 0.3"
    )
    given = {
        "favorable_label": 0,
        "criterion": "equal_opportunity",
        "class_weight": "balanced",
        "selection_rate": 0.6,
        "min_group_size": 10,
        "random_state": 3,
        "max_gap": 0.3,
    }
    assert given.items() <= load("model").get_params().items()
    assert features() == ["age", "current_score"]


@pytest.mark.parametrize(
    ("options", "kind", "verb", "columns"),
    [
        ("--target annual_income", "FairRegressor", "predict", ["prediction"]),
        ("--target 'annual_income>=50000'", "FairClassifier", "predict", ["prediction"]),
        ("--target outcome --closed-form --tau 0.3", "KernelEncoder", "transform", ["z0"]),
        ("--encoder --components 2", "InvariantEncoder", "transform", ["z0", "z1"]),
    ],
)
def test_the_target_and_the_options_choose_the_model(command, data, options, kind, verb, columns):
    command(f"fit loans.csv --sensitive community --out model {options}")
    assert type(load("model")).__name__ == kind
    command(f"{verb} model loans.csv --out out.csv")
    assert pl.read_csv("out.csv").columns == columns
    other = {"predict": "transform", "transform": "predict"}[verb]
    assert f"Use invarep {verb}" in command(f"{other} model loans.csv --out x.csv", status=2).err


def test_an_array_stands_for_its_columns(command):
    rng = np.random.default_rng(0)
    e, site = rng.normal(size=(200, 3)), rng.choice(["a", "b"], 200)
    np.savez("e.npz", e=e, other=rng.normal(size=(200, 2)), y=e[:, 0] + e[:, 1] > 0, site=site)
    result = command("fit e.npz --target y --sensitive site --drop other --out model")
    assert "3 numeric: e (3 columns)" in result.out
    assert features() == ["e_0", "e_1", "e_2"]


def test_library_messages_name_options(command, data):
    warning = command(FIT, "--min-group-size", 250).err
    assert "lower --min-group-size" in warning
    assert "min_group_size" not in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--drop distrct", "Did you mean 'district'"),
        ("--favorable repiad", "Did you mean 'repaid'"),
        ("--groups community=Minorty", "Did you mean 'Minority'"),
        ("--groups community=Minority", "one group"),
        ("--groups district=Harbor", "Pass it to --sensitive too"),
        ("--features community", "--use-sensitive"),
        ("--features outcome,age", "given to --target"),
        ("--max-gap 2", "--max-gap cannot be 2.0"),
        ("--max-gap much", "--max-gap"),
        (
            "--tau 0.5",
            "--tau is for an encoder, not for a classifier. Leave it out, or add --encoder",
        ),
        ("--encoder --max-gap 0.1", "Leave it out, or do without --encoder"),
        ("--target age", "2 targets"),
        ("--criterion parity", "demographic_parity"),
        ("--seed -1", "--seed cannot be -1"),
        ("--base-score age", "outside 0 to 1"),
        ("--missing repaid,defaulted", "No rows are left: 600 with no 'outcome'"),
        ("--out loans.csv", "is the input"),
        ("--out loans.csv/model", "loans.csv"),
        ("--out .", "is a folder"),
        ("--taget x", "--target"),
    ],
)
def test_a_mistake_is_one_message(command, data, options, message):
    before = data.read_bytes()
    result = command(f"{FIT} {options}", status=2)
    assert result.err.count("Error: ") == 1
    assert message in result.err.splitlines()[-1]
    assert [file.name for file in data.parent.iterdir()] == ["loans.csv"]
    assert data.read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit loan.csv --target outcome", "Did you mean 'loans.csv'"),
        ("fit loans.csv --target 'age>200'", "is False in every row"),
        ("fit loans.csv --target loan_id", "600 classes in 600 rows"),
        ("fit loans.csv", "There is no --target"),
        ("fit loans.csv --target annual_income --favorable 1", "the target is continuous"),
        ("fit loans.csv --target outcome --target-type continuous", "cannot be continuous"),
    ],
)
def test_a_mistaken_file_or_target(command, data, line, message):
    assert message in command(f"{line} --sensitive community --out model", status=2).err


def test_the_output_is_checked_before_the_data_is_read(command, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # root may write anywhere
    assert "cannot be written to (Permission denied)" in command(FIT, status=2).err
