import numpy as np
import polars as pl
import pytest

from invarep import FairClassifier, load, save


@pytest.fixture(scope="module")
def expected(model, loans):
    return load(model).predict(loans).tolist()


def test_one_row_out_for_each_row_in(command, data, loans, model, expected):
    assert "600 rows" in command("predict --scores --out out.csv", model, data).out
    out = pl.read_csv("out.csv")
    assert out.columns[:3] == ["prediction", "probability_defaulted", "probability_repaid"]
    risk = out.select("outcome_probability_defaulted", "outcome_probability_repaid")
    np.testing.assert_allclose(risk, load(model).predict_outcome_proba(loans))
    assert out["prediction"].to_list() == expected
    assert ((out["probability_repaid"] > 0.5) == (out["prediction"] == "repaid")).all()


def test_the_model_decides_how_a_new_file_is_read(command, loans, model, expected):
    new = loans.select(
        pl.col("district").str.to_uppercase(), "credit_score", "annual_income", "age"
    )
    new.rename({"annual_income": "Annual Income"}).with_columns(extra=1).write_csv(
        "new.csv", separator=";"
    )
    command("predict --out out.parquet", model, "new.csv")
    assert pl.read_parquet("out.parquet")["prediction"].to_list() == expected
    new.head(1).write_csv("one.csv")
    command("predict --out out.csv", model, "one.csv")
    assert pl.read_csv("out.csv")["prediction"].to_list() == expected[:1]


def test_kept_columns_are_verbatim_but_never_formulas(command, loans, model):
    notes = ["007", "NA", "=1+1", "-1", '<script>"']
    loans.head(5).with_columns(pl.Series("@note", notes), prediction=7).write_csv("new.csv")
    command("predict --keep @note --keep prediction --out out.csv", model, "new.csv")
    out = pl.read_csv("out.csv", infer_schema=False)
    assert out.columns == ["'@note", "prediction_input", "prediction"]
    assert out["'@note"].to_list() == ["007", "NA", "'=1+1", "-1", '<script>"']


def test_unseen_categories_are_counted_over_the_whole_file(command, loans, model, tmp_path):
    (tmp_path / "parts").mkdir()
    for i, name in enumerate(["Moon", "Harbor", "Mars", None]):
        part = loans.head(10).with_columns(district=pl.lit(name, pl.String))
        part.write_parquet(f"parts/{i}.parquet")
    (warning,) = command("predict --out out.csv", model, "parts").err.splitlines()
    assert "30 in 'district' (such as 'Moon', 'Mars', an empty cell)" in warning


def test_blanks_that_training_never_had_are_counted(command, loans, model):
    age = pl.when(pl.int_range(pl.len()) >= 3).then("age")
    loans.head(10).with_columns(age=age, credit_score=None).write_csv("new.csv")
    assert loans["credit_score"].has_nulls()
    (warning,) = command("predict --out out.csv", model, "new.csv").err.splitlines()
    assert warning.endswith("are given its mean: 3 in 'age'.")


@pytest.mark.parametrize("named", [True, False])
def test_a_model_saved_from_python(command, loans, named):
    frame = loans.select("age", "annual_income")
    X = frame if named else frame.to_numpy()
    fitted = FairClassifier(0.2).fit(X, loans["outcome"], sensitive_features=loans["community"])
    save(fitted, "model")
    frame.with_columns(loans["loan_id"]).write_csv("new.csv")
    command("predict model new.csv --keep loan_id --out out.csv")
    np.testing.assert_array_equal(pl.read_csv("out.csv")["prediction"], fitted.predict(X))
    if not named:
        assert "2 unnamed columns" in command("predict model new.csv --out o.csv", status=2).err


def test_every_missing_feature_is_named(command, loans, model):
    loans.drop("age", "district").write_csv("new.csv")
    error = command("predict --out out.csv", model, "new.csv", status=2).err
    assert "no column 'age', 'district'" in error


def test_mistaken_paths(command, data, model, tmp_path):
    (tmp_path / "link.csv").symlink_to(model)
    for words, message in [
        ((model, data, "--out", "link.csv"), "is the input"),
        ((model, data, "--out", data), "is the input"),
        ((model, data, "--out", "out.xlsx"), "which format"),
        ((data, model, "--out", "out.csv"), "loans.csv"),
        (("nothing", data, "--out", "out.csv"), "nothing"),
    ]:
        assert message in command("predict", *words, status=2).err
    assert not (tmp_path / "out.csv").exists()
