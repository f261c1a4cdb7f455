"""The data of the paper's experiments, with the columns sorted into roles.

They are UCI Adult (Becker and Kohavi, CC BY 4.0), read from its two files as published, and the
synthetic distribution of Sadeghi, Dehdashtian and Boddeti (TMLR 2022).
"""

import os
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from sklearn.datasets import fetch_file, get_data_home

from invarep._errors import InputError, check_choice


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table with its columns sorted into roles.

    Attributes
    ----------
    X : polars.DataFrame of shape (n_rows, n_features)
        The features, without the target and the sensitive columns.
    y : polars.Series of length n_rows
        The target; a DataFrame where it has several columns.
    sensitive_features : polars.DataFrame of shape (n_rows, n_sensitive)
        The sensitive columns.
    frame : polars.DataFrame
        The whole table.
    """

    X: pl.DataFrame
    y: pl.Series | pl.DataFrame
    sensitive_features: pl.DataFrame
    frame: pl.DataFrame

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.X.height:,} rows, {self.X.width} features, "
            f"y={pl.DataFrame(self.y).columns}, "
            f"sensitive_features={self.sensitive_features.columns})"
        )


def check_n_rows(n_rows: object) -> None:
    if not isinstance(n_rows, Integral) or int(n_rows) < 1:
        raise InputError(f"n_rows cannot be {n_rows!r}. Pass a whole number of at least 1.")


URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult"
SHA256 = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
SCHEMA = {
    "age": pl.Int64,
    "workclass": pl.String,
    "fnlwgt": pl.Int64,
    "education": pl.String,
    "education-num": pl.Int64,
    "marital-status": pl.String,
    "occupation": pl.String,
    "relationship": pl.String,
    "race": pl.String,
    "sex": pl.String,
    "capital-gain": pl.Int64,
    "capital-loss": pl.Int64,
    "hours-per-week": pl.Int64,
    "native-country": pl.String,
    "income": pl.String,
}


def fetch_adult(
    folder: str | os.PathLike[str] | None = None, *, drop_missing: bool = True
) -> Dataset:
    """Load the Adult census table: the rows of `adult.data`, then those of `adult.test`.

    Parameters
    ----------
    folder : path, optional
        A folder that holds the two files. By default, the one that the environment variable
        `INVAREP_DATA` names. With neither, the files are downloaded from UCI once, checked
        against their checksums and kept in scikit-learn's data home.
    drop_missing : bool, default=True
        Keep the 45,222 complete rows. If false, all 48,842, with nulls for "?".

    Returns
    -------
    Dataset
        `y` is income ("<=50K" or ">50K"), `sensitive_features` are race and sex, and `X` is the
        other 12 columns.

    Examples
    --------
    >>> fetch_adult().X.shape  # doctest: +SKIP
    (45222, 12)
    """
    folder = folder or os.environ.get("INVAREP_DATA")
    paths = [Path(folder).expanduser() / name if folder else _download(name) for name in SHA256]
    frame = pl.concat(map(_read, paths))
    if drop_missing:
        frame = frame.drop_nulls()
    return Dataset(
        X=frame.drop("income", "race", "sex"),
        y=frame["income"],
        sensitive_features=frame.select("race", "sex"),
        frame=frame,
    )


def _download(name: str) -> Path:
    cache = Path(get_data_home()) / "invarep"
    cache.mkdir(exist_ok=True)
    try:
        return fetch_file(f"{URL}/{name}", cache, name, sha256=SHA256[name], n_retries=1)
    except OSError as error:  # a checksum that differs is one too
        raise InputError(
            f"Could not download {URL}/{name}: {error}. Put adult.data and adult.test in a "
            "folder, and pass that folder or name it in INVAREP_DATA."
        ) from error


def _read(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(
            f"There is no {path.name} in {path.parent}. Put it there, or name no folder and "
            "unset INVAREP_DATA to have it downloaded."
        )
    # Fields are padded, and adult.test opens with a comment and ends each label with a full stop.
    lines = (line.strip().removesuffix(b".") for line in path.read_bytes().splitlines())
    text = b"\n".join(line for line in lines if line and not line.startswith(b"|"))
    try:
        return pl.read_csv(
            text.replace(b", ", b","), has_header=False, schema=SCHEMA, null_values="?"
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not in the form that UCI publishes. Replace it.") from error


NOISE = 0.005
THRESHOLD = 0.9383
"""The median of cos(pi U / 6), so that the 16 classes are equally likely."""


def make_synthetic(
    n_rows: int = 18_000,
    random_state: int = 0,
    *,
    task: Literal["classification", "regression"] = "classification",
) -> Dataset:
    """Draw the paper's synthetic data.

    With U and N standard normal in four dimensions and c = cos(pi U / 6)::

        x = c + 0.005 N        s = (sin(pi U_1 / 6), sin(pi U_2 / 6), c_3, c_4)

    The first two columns of s are uncorrelated with x, but not independent of it.

    Parameters
    ----------
    n_rows : int, default=18000
        The paper uses three splits of 6,000.
    random_state : int, default=0
    task : {"classification", "regression"}, default="classification"
        The target is the 16 classes that the four bits c > 0.9383 spell, or the two columns
        (c_1, c_3). The second is this project's choice.

    Returns
    -------
    Dataset
        `X` and `sensitive_features` have shape (n_rows, 4).

    Examples
    --------
    >>> make_synthetic(1000).y.n_unique()
    16
    """
    check_n_rows(n_rows)
    check_choice("task", task, ("classification", "regression"))
    u, noise = np.random.default_rng(random_state).standard_normal((2, n_rows, 4))
    sines, c = np.sin(np.pi * u / 6), np.cos(np.pi * u / 6)
    X = pl.DataFrame(c + NOISE * noise, schema=["x1", "x2", "x3", "x4"], orient="row")
    s = pl.DataFrame({"s1": sines[:, 0], "s2": sines[:, 1], "s3": c[:, 2], "s4": c[:, 3]})
    y = (
        pl.Series("y", (c > THRESHOLD) @ np.array([8, 4, 2, 1]))
        if task == "classification"
        else pl.DataFrame({"y1": c[:, 0], "y2": c[:, 2]})
    )
    return Dataset(X, y, s, frame=X.hstack(s).hstack(pl.DataFrame(y)))
