from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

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
    assert "every training row had: 3 in 'age'." in warning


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


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_a_row_that_is_no_data_keeps_its_place(command, loans, model, expected, suffix):
    header, *rows = loans.head(4).write_csv().splitlines()
    blank = "," * (loans.width - 1)
    lines = [header, blank, rows[0], "", rows[1], header, rows[2], blank, rows[3], blank, ""]
    Path("new.csv").write_text("\n".join(lines))
    said = command("predict --keep loan_id --out", f"out.{suffix}", model, "new.csv").out
    read = {"csv": pl.read_csv, "parquet": pl.read_parquet, "npz": np.load}[suffix]
    out = read(f"out.{suffix}")
    for name, (a, b, c, d) in {"prediction": expected[:4], "loan_id": loans["loan_id"][:4]}.items():
        assert [cell or None for cell in out[name]] == [None, a, b, None, c, None, d]
    assert "3 of them with no result" in said


def test_a_vector_has_no_result_in_a_row_of_empty_cells(command, data, loans, monkeypatch):
    command("fit loans.csv --target outcome --sensitive community --closed-form --out model")
    header, *rows = loans.head(2).write_csv().splitlines()
    Path("new.csv").write_text("\n".join([header, rows[0], *["," * 7] * 30, rows[1]]))
    monkeypatch.setattr("invarep.io.delimited.CHUNK_CHARS", 64)  # so that a batch has no data
    monkeypatch.setattr("invarep.io.delimited.COLUMN_CHARS", 1)
    monkeypatch.setattr("invarep.cli.passes.BATCH_CELLS", 1)
    command("transform model new.csv --out out.npz")
    z = np.load("out.npz")["z"]
    np.testing.assert_allclose(z[[0, -1]], load("model").transform(loans.head(2)), atol=1e-6)
    assert np.isnan(z[1:-1]).all()
    assert len(z) == 32


def test_kept_columns_of_a_typed_file_are_copied_exactly(command, loans, model):
    kept = {"x": [float("nan"), None], "big": [2**63 - 1, 7], "text": [" a ", "NA"]}
    frame = pl.DataFrame(kept).with_columns(kind=pl.col("text").cast(pl.Categorical))
    loans.head(2).hstack(frame).write_parquet("new.parquet")
    command("predict --keep x,big,text,kind --missing 7 --out out.parquet", model, "new.parquet")
    assert_frame_equal(pl.read_parquet("out.parquet").drop("prediction"), frame, check_exact=True)


@pytest.mark.parametrize("suffix", ["parquet", "npz"])
def test_a_kept_vector_stays_one_column(command, loans, model, suffix):
    e = np.arange(6, dtype=np.float32).reshape(2, 3)
    loans.head(2).with_columns(e=pl.Series(e)).write_parquet("new.parquet")
    command(f"predict --keep e --out out.{suffix}", model, "new.parquet")
    out = np.load("out.npz") if suffix == "npz" else pl.read_parquet("out.parquet")
    np.testing.assert_array_equal(out["e"], e, strict=True)
