"""Tables with their columns sorted into roles: the paper's two, and generated loans.

The paper's are UCI Adult (Becker and Kohavi, CC BY 4.0), read from its two files as published, and
the synthetic distribution of Sadeghi, Dehdashtian and Boddeti (TMLR 2022).
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit, softmax
from sklearn.datasets import fetch_file, get_data_home

from invarep._errors import InputError, check_choice, check_count
from invarep._typing import Array

__all__ = ["Dataset", "LendingDataset", "fetch_adult", "make_lending", "make_synthetic"]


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
    check_count("n_rows", n_rows, least=1)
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


# level: (share of the rows, how much more common it is among the well-off)
DISTRICTS = {
    "Eastside": (0.16, -0.7),
    "Harbor": (0.12, -0.4),
    "Old Town": (0.18, -0.1),
    "Midtown": (0.22, 0.0),
    "Lakeview": (0.19, 0.3),
    "Hillcrest": (0.13, 0.7),
}
EMPLOYMENT = {
    "salaried": (0.56, 0.4),
    "hourly": (0.24, -0.4),
    "self-employed": (0.13, 0.1),
    "temporary": (0.07, -0.7),
}
HOUSING = {"rent": (0.45, -0.6), "mortgage": (0.42, 0.3), "own": (0.13, 0.5)}
PURPOSES = {
    "debt consolidation": (0.42, -0.1),
    "car": (0.22, 0.0),
    "home improvement": (0.16, 0.4),
    "medical": (0.11, -0.3),
    "small business": (0.09, 0.1),
}
CHANNELS = {"online": (0.5, 0.1), "branch": (0.32, 0.0), "broker": (0.18, -0.3)}


@dataclass(frozen=True, eq=False, repr=False)
class LendingDataset(Dataset):
    """A `Dataset` that knows the probabilities it was drawn from.

    Attributes
    ----------
    p_repaid, p_minority : ndarray of shape (n_rows,)
        The true P(y = "repaid" | x) and P(s = "Minority" | x).
    """

    y: pl.Series
    p_repaid: Array
    p_minority: Array

    def best_accuracy(self, max_gap: float | None = None) -> float:
        """Return the best accuracy that any rule on `X` has at a demographic parity gap.

        Accuracy and gap are expected values over y and s, given this table's `X`. None puts no
        limit on the gap.
        """
        if max_gap is not None and not max_gap >= 0:
            raise InputError(f"max_gap cannot be {max_gap!r}. Pass None, or at least 0.")
        p, q = self.p_repaid, self.p_minority
        approved = p > 0.5
        best = np.maximum(p, 1 - p).mean()
        if max_gap is None:
            return float(best)
        # A fractional knapsack: reverse first the decisions that close the gap most cheaply.
        share = (1 - q) / (1 - q).sum() - q / q.sum()  # what approving a row adds to the gap
        gap = share[approved].sum()
        closes = np.sign(gap) * np.where(approved, share, -share)
        costs, closes = np.abs(2 * p - 1)[closes > 0] / len(p), closes[closes > 0]
        order = np.argsort(costs / closes)
        closed, paid = np.r_[0, closes[order].cumsum()], np.r_[0, costs[order].cumsum()]
        return float(best - np.interp(abs(gap) - max_gap, closed, paid))


def make_lending(n_rows: int = 20_000, random_state: int = 0) -> LendingDataset:
    """Generate a table of loans with mixed types, skewed amounts, missing values and proxies.

    The borrower's community and the loan's outcome are drawn from the features as the table shows
    them, rounded and with their gaps, so P(s | x) and P(y | x) are exact.

    Parameters
    ----------
    n_rows : int, default=20000
    random_state : int, default=0

    Returns
    -------
    LendingDataset
        `y` is the column "outcome": "repaid", the favourable label, or "defaulted". The sensitive
        column is "community": "Majority" or "Minority". `frame` also holds an identifier,
        "loan_id", and "current_score", an incumbent scorecard's probability of repayment.

    Examples
    --------
    >>> loans = make_lending(5000)
    >>> loans.best_accuracy(max_gap=0.02) < loans.best_accuracy()
    True
    """
    check_count("n_rows", n_rows, least=1)
    rng = np.random.default_rng(random_state)
    X = _applicants(rng, n_rows)
    p_repaid, p_minority = (expit(X.select(odds).to_series().to_numpy()) for odds in _log_odds())
    y = pl.Series("outcome", np.where(rng.random(n_rows) < p_repaid, "repaid", "defaulted"))
    s = pl.Series("community", np.where(rng.random(n_rows) < p_minority, "Minority", "Majority"))
    ids = pl.Series("loan_id", [f"L{100_001 + row}" for row in range(n_rows)])
    score = pl.Series("current_score", expit(X.select(_scorecard()).to_series().to_numpy()))
    frame = pl.DataFrame([ids, *X, s, score.round(3), y])
    return LendingDataset(X, y, s.to_frame(), frame, p_repaid, p_minority)


def _applicants(rng: np.random.Generator, n: int) -> pl.DataFrame:
    means, prudence = rng.standard_normal((2, n))  # two hidden traits

    def category(levels: Mapping[str, tuple[float, float]]) -> Array:
        shares, slopes = np.array(list(levels.values())).T
        cumulative = softmax(np.log(shares) + np.outer(means, slopes), axis=1).cumsum(axis=1)
        return np.array(list(levels))[(rng.random((n, 1)) > cumulative[:, :-1]).sum(axis=1)]

    def sometimes_missing(values: Array, rate: Array | float) -> pl.Series:
        return pl.Series(values).set(pl.Series(rng.random(n) < rate), None)

    age = np.minimum(20 + rng.gamma(3.5, 6, n), 80).astype(int)
    income = np.exp(10.85 + 0.4 * means + 0.3 * np.log(age / 40) + rng.normal(0, 0.3, n))
    amount = np.clip(income**0.6 * rng.lognormal(2.7, 0.55, n), 1_000, 75_000)
    credit = 675 + 32 * means + 42 * prudence + 0.6 * (age - 40) + rng.normal(0, 25, n)
    thin_file = expit(-3 - 0.6 * means - 0.05 * (age - 40))
    return pl.DataFrame(
        {
            "age": age,
            "district": category(DISTRICTS),
            "employment": category(EMPLOYMENT),
            "years_employed": sometimes_missing(((age - 18) * rng.beta(1.2, 3, n)).round(1), 0.05),
            "annual_income": income.round(-2).astype(int),
            "housing": category(HOUSING),
            "credit_score": sometimes_missing(np.clip(credit, 300, 850).astype(int), thin_file),
            "late_payments": rng.poisson(np.exp(-0.9 - 0.8 * prudence - 0.2 * means)),
            "debt_to_income": expit(rng.normal(-1 - 0.3 * prudence - 0.15 * means, 0.5)).round(3),
            "loan_amount": amount.round(-2).astype(int),
            "term_months": np.where(rng.random(n) < expit(np.log(amount / 20_000)), 60, 36),
            "purpose": category(PURPOSES),
            "channel": category(CHANNELS),
            "has_cosigner": rng.random(n) < expit(-2 - 0.04 * (age - 40)),
        }
    )


def _log_odds() -> tuple[pl.Expr, pl.Expr]:
    """Return the log odds of repayment, and of belonging to the minority."""
    credit, income = _credit(), (pl.col("annual_income") / 50_000).log()
    burden = (pl.col("loan_amount") / pl.col("annual_income") / 0.2).log()
    thin_file = pl.col("credit_score").is_null()
    repaid = (
        1.7
        + 1.15 * credit
        - 0.9 * thin_file
        + 0.45 * income
        - 0.65 * burden
        - 0.45 * pl.col("late_payments").clip(upper_bound=4)
        - 7.0 * (pl.col("debt_to_income") - 0.35).clip(lower_bound=0)
        + 0.3 * (pl.col("years_employed").fill_null(1).log1p() - 1.5)
        - 0.35 * (pl.col("term_months") == 60)
        + 0.9 * pl.col("has_cosigner") * (credit < 0)
        + _effect("employment", {"hourly": -0.2, "self-employed": -0.3, "temporary": -0.8})
        + _effect("purpose", {"car": 0.3, "medical": -0.2, "small business": -0.7})
        + _effect("housing", {"rent": -0.25})
    )
    minority = (
        -1.5
        + _effect("district", {"Eastside": 2.2, "Harbor": 1.5, "Lakeview": -0.8, "Hillcrest": -1.3})
        + _effect("channel", {"broker": 0.8})
        + _effect("housing", {"rent": 0.4})
        - 0.45 * income
        - 0.25 * credit
        + 0.7 * thin_file
        - 0.015 * (pl.col("age") - 40)
    )
    return repaid, minority


def _scorecard() -> pl.Expr:
    """The incumbent's log odds: it sees part of the truth, and marks some districts down."""
    return (
        1.1
        + 1.3 * _credit()
        - 1.0 * pl.col("credit_score").is_null()
        + 0.6 * (pl.col("annual_income") / 50_000).log()
        - 3.0 * (pl.col("debt_to_income") - 0.28)
        + _effect("district", {"Eastside": -0.5, "Harbor": -0.4, "Hillcrest": 0.2})
    )


def _credit() -> pl.Expr:
    return ((pl.col("credit_score") - 675) / 60).fill_null(0)


def _effect(column: str, effects: Mapping[str, float]) -> pl.Expr:
    return pl.col(column).replace_strict(effects, default=0.0, return_dtype=pl.Float64)
