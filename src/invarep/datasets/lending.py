"""A generated table of loans, for which the best possible frontier is known.

The features are drawn first, from two hidden traits. The borrower's community and the loan's
outcome are then drawn from the features as the table shows them, rounded and with their gaps, so
P(s | x) and P(y | x) are exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from invarep._errors import InputError
from invarep._typing import Array
from invarep.datasets.published import Dataset, check_n_rows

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
    check_n_rows(n_rows)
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
    means, prudence = rng.standard_normal((2, n))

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
