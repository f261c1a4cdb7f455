import errno
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, load
from invarep.io import write_table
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
    assert "unknown in 5 rows" in result.out
    assert "Favourable  'repaid'" in result.out
    assert "1 categorical: district" in result.out
    assert "loan_id, an identifier" in result.out
    assert "'recovered' gives the target away by where it is missing" in result.err
    assert "loan_id" not in features()


@pytest.mark.parametrize(("target", "rows"), [("outcome", "600 in"), ("age", "; 500 used")])
def test_rows_without_an_outcome_count_where_a_model_can_use_them(command, loans, target, rows):
    loans.with_columns(pl.when(pl.int_range(pl.len()) >= 100).then(target)).write_csv("loans.csv")
    result = command(f"fit loans.csv --target {target} --sensitive community --out model")
    assert rows in result.out
    assert ("used" in result.out) == (target == "age")
    assert result.err.count("selective") == 1


def test_the_attribute_under_another_name_is_pointed_out(command, loans):
    loans.with_columns(code=pl.col("community").rank("dense")).write_csv("loans.csv")
    assert "'code' can nearly stand in for 'community'" in command(FIT).err
    assert "stand in" not in command(FIT, "--drop", "code").err


def test_a_listed_identifier_stays_and_the_attribute_may_be_used(command, data):
    said = command(FIT, "--features", "loan_id,age", "--use-sensitive", "--categorical", "age").out
    assert features() == ["loan_id", "age", "community"]
    assert "3 categorical" in said


def test_a_key_that_repeats_is_no_feature_and_predict_does_without_it(command, loans):
    twice = pl.concat([loans, loans.with_columns(pl.col("age") + 1)])
    twice.write_csv("loans.csv")
    assert "same 'loan_id' are kept together" in command(FIT).err
    twice.drop("loan_id").write_csv("new.csv")
    command("predict model new.csv --out out.csv")
    np.testing.assert_array_equal(
        pl.read_csv("out.csv")["prediction"], load("model").predict(twice)
    )


def test_it_says_how_many_are_selected(command, data, loans):
    said = command(FIT, "--favorable", "defaulted").out
    assert f"for about {np.mean(load('model').predict(loans) == 'defaulted'):.0%} of them" in said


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


def test_a_budget_in_the_reviewers_units_with_weights_and_subjects(command, loans):
    row = pl.int_range(pl.len())
    frame = loans.with_columns(sex=row // 7 % 2, household=row // 2, count=1.0 + row % 3)
    frame.write_csv("loans.csv")
    command(
        f"{FIT} --sensitive sex --each-attribute --reference majority --reference sex=1 "
        "--min-ratio 0.7 --confidence 0.8 --weight count --subject household"
    )
    X = frame[features()]
    assert X.columns == [*loans.columns[1:5], "current_score"]
    direct = FairClassifier(
        min_ratio=0.7,
        confidence=0.8,
        intersections=False,
        reference_group={"community": "Majority", "sex": 1},
    ).fit(
        X,
        frame["outcome"],
        sensitive_features=frame["community", "sex"],
        sample_weight=frame["count"],
        subjects=frame["household"],
    )
    assert load("model").get_params() == direct.get_params()
    np.testing.assert_allclose(load("model").predict_proba(X), direct.predict_proba(X), atol=1e-6)


def test_trees(command, data, loans):
    pytest.importorskip("lightgbm")
    command(FIT, "--trees")
    assert type(load("model").estimator).__name__ == "LGBMClassifier"
    command("predict model loans.csv --out out.csv")
    np.testing.assert_array_equal(
        pl.read_csv("out.csv")["prediction"], load("model").predict(loans)
    )


def test_trees_without_lightgbm_name_the_extra_before_any_reading(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert ".[trees]" in command(FIT, "--trees", status=2).err


def test_a_scorecard_with_its_points_and_reasons(command, data, loans):
    command(f"{FIT} --scorecard --increasing annual_income --decreasing Age --points p.csv")
    card = load("model")
    assert card.monotonic_cst == {"annual_income": 1, "age": -1}
    assert pl.read_csv("p.csv", schema=card.points_.schema).equals(card.points_)
    command("predict model loans.csv --reasons 2 --scores --out out.parquet")
    out, reasons = pl.read_parquet("out.parquet"), card.reasons(loans, 2)
    assert out[reasons.columns].equals(reasons)
    np.testing.assert_array_equal(out["score"], card.decision_function(loans))
    np.testing.assert_array_equal(out["probability_repaid"], card.predict_proba(loans)[:, 1])


@pytest.mark.parametrize("fails_at", [0, 1])
def test_a_model_and_its_points_are_replaced_together(command, data, monkeypatch, fails_at):
    line, files = f"{FIT} --scorecard --points far/p.csv --features", ["model", "far/p.csv"]
    command(line, "age")
    before, calls = [Path(name).read_bytes() for name in files], iter(range(9))

    def full_disk(_):
        if next(calls) == fails_at:
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr("os.fsync", full_disk)
    assert "nothing was written" in command(line, "annual_income", status=2).err
    assert [Path(name).read_bytes() for name in files] == before


def test_a_model_file_keeps_the_record_of_its_fit(model):
    record = ModelFile.read(model).extras["record"]
    assert record["sha256"] == sha256(model.with_name("loans.csv").read_bytes()).hexdigest()
    assert " ".join(record["command"]) == (
        "invarep fit loans.csv --target outcome --sensitive community --drop current_score "
        "--max-gap 0.1 --out model"
    )


@pytest.mark.parametrize("suffix", ["npz", "parquet"])
def test_an_erased_embedding_comes_back_as_it_came(command, suffix):
    rng = np.random.default_rng(0)
    site = rng.choice(["a", "b"], 300)
    e = (rng.normal(size=(300, 3)) + 4 * (site == "a")[:, None]).astype(np.float32)
    write_table(pl.DataFrame({"e": e, "site": site, "label": e[:, 0] > 2}), f"in.{suffix}")
    said = command(f"fit in.{suffix} --sensitive site --eraser --max-leakage 0.6 --out model").out
    eraser = load("model")
    assert eraser.max_leakage == 0.6
    assert f"AUC {eraser.leakage_.auc:.3f}" in said
    X = pl.from_numpy(e, list(eraser.feature_names_in_))
    for options, s in (("", None), ("--sensitive site", site)):
        command(f"transform model in.{suffix} --keep site --out out.{suffix} {options}")
        out = dict(np.load("out.npz")) if suffix == "npz" else pl.read_parquet("out.parquet")
        assert list(out["site"]) == list(site)
        np.testing.assert_allclose(out["e"], eraser.transform(X, sensitive_features=s), atol=1e-5)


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


def test_an_encoder_may_learn_from_rows_without_the_attribute(command, loans):
    loans.with_columns(
        community=pl.when(pl.int_range(pl.len()) % 3 > 0).then("community")
    ).write_csv("loans.csv")
    line = f"{FIT} --encoder --features age,annual_income"
    assert "Left out: 200 with no 'community'" in command(line).out
    said = command(line, "--allow-missing-sensitive").out
    assert "unknown in 200 rows" in said
    assert f"AUC {load('model').leakage_.auc:.3f}" in said


def test_an_encoder_takes_no_more_values_than_its_codes(command, data):
    command(FIT, "--encoder", "--codes", 3, "--max-leakage", 0.6)
    command("transform model loans.csv --out z.csv")
    assert 1 < pl.read_csv("z.csv").n_unique() <= 3


def test_an_array_stands_for_its_columns(command):
    rng = np.random.default_rng(0)
    e, site = rng.normal(size=(200, 3)), rng.choice(["a", "b"], 200)
    np.savez("e.npz", e=e, other=rng.normal(size=(200, 2)), y=e[:, 0] + e[:, 1] > 0, site=site)
    result = command("fit e.npz --target y --sensitive site --drop other --out model")
    assert "3 numeric: e (3 columns)" in result.out
    assert features() == ["e_0", "e_1", "e_2"]
    np.savez("wider.npz", e=np.hstack([e, e]))
    assert "but had 3 in the fit" in command("predict model wider.npz --out o.csv", status=2).err
    warning = command("fit e.npz --target e_0>0 --sensitive site --drop other --out model").err
    assert "Beside 'e', the features include 'y'" in warning


def test_library_messages_name_options(command, data):
    warning = command(FIT, "--min-group-size", 250, status=2).err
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
        ("--eraser --linear --max-leakage 0.6", "keeps no --max-leakage"),
        ("--eraser --tau 1 --max-leakage 0.6", "do not go together"),
        ("--target age", "2 targets"),
        ("--max-gap 0.1 --min-ratio 0.8", "do not go together"),
        ("--confidence 95", "--confidence cannot be 95"),
        ("--increasing age", "Leave it out, or add --scorecard"),
        ("--points p.csv", "--points needs --scorecard"),
        ("--scorecard --points loans.csv", "is the input"),
        ("--scorecard --increasing age --decreasing age", "both"),
        ("--scorecard --increasing age --drop age", "not a feature"),
        ("--scorecard --increasing district", "a column of categories"),
        ("--eraser", "hold categories or dates"),
        ("--criterion parity", "demographic_parity"),
        ("--seed -1", "--seed cannot be -1"),
        ("--base-score district", "district"),
        ("--missing repaid,defaulted", "Column 'outcome' is empty"),
        ("--missing Majority,Minority", "Column 'community' is empty"),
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
