"""UCI Adult (Becker and Kohavi, CC BY 4.0), read from its two files as published."""

import os
from pathlib import Path

import polars as pl
from sklearn.datasets import fetch_file, get_data_home

from invarep._errors import InputError
from invarep.datasets.dataset import Dataset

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
