from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from invarep import InvarepWarning, KernelEncoder, load, save

pytestmark = pytest.mark.filterwarnings("error::invarep.InvarepWarning")


def table(n, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "income": np.where(rng.random(n) < 0.1, None, rng.lognormal(10, 1.5, n)).tolist(),
            "gains": rng.lognormal(5, 1, n) * (rng.random(n) < 0.08),
            "flag": rng.random(n) < 0.01,
            "day": [date(2020 + seed, 1, 1) + timedelta(int(d)) for d in rng.integers(0, 300, n)],
        }
    )


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    X, path = table(3000, 0), tmp_path_factory.mktemp("ranges") / "model"
    save(
        KernelEncoder(0, kernel="linear").fit(
            X, X["age"], sensitive_features=X["flag"] | (X["age"] > 40)
        ),
        path,
    )
    return load(path)


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("column", ["age", "income", "gains"])
def test_a_change_of_unit_names_its_column_alone(encoder, column, factor):
    with pytest.warns(InvarepWarning, match=rf"training: \d+% in '{column}'\. "):
        encoder.transform(table(500, 1).with_columns(pl.col(column) * factor))


@pytest.mark.parametrize("n", [0, 1, 5, 20, 20_000])
def test_later_rows_of_the_same_kind_pass_in_silence(encoder, n):
    assert len(encoder.transform(table(20_000, 2).head(n))) == n
