"""A quick look at each feature alone: is it a key, the target in disguise, or a proxy?

The column is cut into bins. Each half of the rows is then predicted by the bins' averages in the
other half, so a column of many rare values earns nothing by memorising.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl
from scipy.stats import rankdata

from invarep._errors import FEWEST_ROWS, listing, warn
from invarep._typing import Array, ColumnTypes
from invarep.data.frames import as_column, as_frame, dense_ranks
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns
from invarep.data.rows import Rows
from invarep.data.schema import Features, column_names
from invarep.data.subjects import as_numbers, is_whole
from invarep.io.cells import split_dates

N_BINS = 64
MAX_LEVELS = 255

Measure: TypeAlias = Literal["auc", "rank_correlation"]

MAX_ROWS, MIN_ROWS, MAX_CELLS = 20_000, 2_000, 2_000_000
"""The sample is shorter for a wider table."""

GIVES_AWAY = 0.98
"""An AUC or rank correlation that an honest single column hardly ever has."""

DECIDES = 0.95
"""Such a column also gets this share of a class right. Honest ones only put classes in order."""

PURE = 0.99
"""Values that mean one class this surely, for half of that class's rows, give it away too."""

CHECKED_ROWS, CHECKED_COLUMNS, RAREST_ROWS = 2_000, 64, 300
"""Every fit looks for giveaways, in no more rows than give a rare class so many."""

OWN_NUMBER = "nearly every row has its own number, as keys do and amounts do not"

FEWEST_KEYS = 20
"""Among fewer, values that all differ are no surprise."""

DISTINCT_SHARE = 0.95
"""Exports repeat a few rows, so a key need not be quite unique."""

KEY_DIGITS = 7
"""Amounts this long are skewed and vary in length. Random keys are even and do not."""

# 1990 to 2060 as YYYYMMDD, and as seconds and milliseconds since 1970.
DATE_NUMBERS = ((19900101, 20601231), (6.3e8, 2.9e9), (6.3e11, 2.9e12))


@dataclass(frozen=True)
class Identifier:
    column: str
    reason: str  # completes "Column 'x' is left out, since ..."


@dataclass(frozen=True)
class Giveaway:
    """A column that gives the target away, by its values or by where it is missing."""

    column: str
    by: Literal["values", "missingness"]
    measure: Measure
    score: float


@dataclass(frozen=True)
class Proxy:
    """How well a column alone predicts the sensitive column that it predicts best."""

    column: str
    attribute: str
    measure: Measure
    score: float

    @property
    def strength(self) -> float:
        """From 0 at chance to 1, for either measure."""
        return max(2 * self.score - 1 if self.measure == "auc" else self.score, 0.0)


@dataclass(frozen=True)
class Screening:
    identifiers: tuple[Identifier, ...]
    giveaways: tuple[Giveaway, ...]
    proxies: tuple[Proxy, ...]  # every column that is no identifier, strongest first


def warn_of_giveaways(rows: Rows, target_type: ColumnTypes) -> None:
    if found := find_giveaways(rows, target_type):
        first, *rest = found
        how = "its values" if first.by == "values" else "where it is missing"
        measure = "AUC" if first.measure == "auc" else "rank correlation"
        warn(
            f"Column {first.column!r} gives the target away by {how} ({measure} {first.score:.2f} "
            "alone). If it is known only after the outcome, leave it out.",
            f" The same goes for {listing(other.column for other in rest)}." if rest else "",
        )


def find_giveaways(rows: Rows, target_type: ColumnTypes) -> tuple[Giveaway, ...]:
    """Return the features that are the target in disguise, the plainest first."""
    if rows.y is None or rows.y.width > 1:
        return ()
    y, is_continuous = rows.y.to_series(), bool(continuous_columns(rows.y, target_type))
    # One row of each subject, or its rows in one half would tell those in the other.
    firsts = np.unique(rows.subject_codes(), return_index=True)[1]
    some = firsts if len(firsts) >= MIN_GROUP_SIZE else np.arange(len(y))
    rarest = len(some) if is_continuous else min(y[some].unique_counts())
    wanted = np.clip(RAREST_ROWS * len(some) // rarest, CHECKED_ROWS, MAX_ROWS)
    rng = np.random.default_rng(0)
    some = some[np.sort(rng.permutation(len(some))[:wanted])]
    if not (target := Response.of(y[some], is_continuous, rng)):
        return ()
    columns = _likeliest(rows.X[some], target)
    found = (_giveaway(name, bin_codes(column), target) for name, column in columns.items())
    return tuple(sorted(filter(None, found), key=lambda giveaway: -giveaway.score))


def _likeliest(X: Features, target: "Response") -> dict[str, pl.Series]:
    """Of many columns, those that go most with the target, and all text, which has no order."""
    names, places = column_names(X), np.arange(X.shape[1])
    if len(names) > CHECKED_COLUMNS:
        some = slice(None, None, 1 + 4 * len(target.rows) // MIN_ROWS)
        x = as_numbers(X[target.rows[some]])
        x -= x.mean(axis=0)
        likeness = np.abs(target.values[some] @ x) / np.linalg.norm(x, axis=0).clip(min=1e-30)
        is_text = [dtype == pl.String for dtype in getattr(X, "dtypes", ())]
        places = np.union1d(np.argsort(-likeness)[:CHECKED_COLUMNS], np.flatnonzero(is_text))
    return {names[place]: as_column(X[:, place], "X") for place in places.tolist()}


def screen(
    rows: Rows,
    target_type: ColumnTypes = "auto",
    sensitive_type: ColumnTypes = "auto",
    random_state: int = 0,
    kept: Collection[str] = (),
    n_whole: int = 0,
) -> Screening:
    """Screen the features on a sample of `n_whole` rows. Any value may be missing.

    The `kept` columns are taken for no identifiers.
    """
    frame, rng = as_frame(rows.X, "X"), np.random.default_rng(random_state)
    n_rows = min(int(np.clip(MAX_CELLS // frame.width, MIN_ROWS, MAX_ROWS)), frame.height)
    some = np.sort(rng.choice(frame.height, n_rows, replace=False))

    def outcomes(columns: pl.DataFrame, types: ColumnTypes) -> dict[str, Response]:
        continuous = continuous_columns(columns, types)
        found = {c.name: Response.of(c[some], c.name in continuous, rng) for c in columns}
        return {name: outcome for name, outcome in found.items() if outcome}

    targets = {} if rows.y is None else outcomes(rows.y, target_type)
    attributes, proxies = outcomes(rows.s, sensitive_type), []
    identifiers = tuple(  # a rank or a large amount may look like a key, but tells of the target
        found
        for found in find_identifiers(frame.drop(set(kept) & set(frame.columns)), n_whole)
        if found.reason != OWN_NUMBER
        or not any(t.is_told_by(bin_codes(frame[found.column][some])) for t in targets.values())
    )
    left_out = {identifier.column for identifier in identifiers}
    for column in frame.drop(left_out)[some]:
        bins, name = bin_codes(column), column.name
        if scores := [Proxy(name, a, o.measure, o.score(bins)) for a, o in attributes.items()]:
            proxies.append(max(scores, key=lambda proxy: proxy.strength))
    proxies.sort(key=lambda proxy: -proxy.strength)
    giveaways = (one for one in find_giveaways(rows, target_type) if one.column not in left_out)
    return Screening(identifiers, tuple(giveaways), tuple(proxies))


def bin_codes(column: pl.Series, n_bins: int = N_BINS) -> Array:
    """Number the quantile bins, or the frequent levels, from 1. A missing value is 0."""
    if column.dtype == pl.String:
        return level_codes(column)
    values = column.to_physical().cast(pl.Float64).to_numpy()
    known = np.sort(values[~np.isnan(values)])
    edges = np.unique(known)
    if len(edges) >= 4 * n_bins:
        # A value that fills a bin, such as an amount of 0, has edges on both sides.
        edges = known[np.arange(1, n_bins) * len(known) // n_bins]
        edges = np.union1d(edges, np.nextafter(edges[1:][edges[1:] == edges[:-1]], -np.inf))
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


def level_codes(column: pl.Series) -> Array:
    """Number the levels by falling frequency from 1, pooling the rarest. A missing value is 0."""
    levels = dense_ranks(column).fill_null(0).to_numpy()
    by_frequency = np.argsort(-np.bincount(levels, minlength=1)[1:], kind="stable")
    return np.r_[0, np.minimum(np.argsort(by_frequency) + 1, MAX_LEVELS)][levels]


@dataclass(frozen=True, eq=False)
class Response:
    """A column to be predicted, on the rows where it is known."""

    rows: Array
    values: Array  # class codes, or ranks
    half: Array  # 0 or 1, at random
    measure: Measure

    @classmethod
    def of(cls, column: pl.Series, continuous: bool, rng: np.random.Generator) -> Self | None:
        """Return None where too little is known, or nothing varies."""
        usable = column.is_not_null().to_numpy()
        if not continuous:
            codes = level_codes(column)
            usable = usable & (np.bincount(codes)[codes] >= FEWEST_ROWS)
        rows = np.flatnonzero(usable)
        if len(rows) < 2 * FEWEST_ROWS or column[rows].n_unique() < 2:
            return None
        if continuous:
            values = rankdata(column[rows].to_numpy())
        else:
            values = np.unique(codes[rows], return_inverse=True)[1]
        # Dealt out in turn along the outcome, so that both halves hold every class.
        half = np.argsort(np.lexsort((rng.random(len(rows)), values))) % 2
        return cls(rows, values, half, "rank_correlation" if continuous else "auc")

    def score(self, bins: Array) -> float:
        """Return the held-out AUC (mean of one class against the rest) or rank correlation."""
        if self.measure == "auc":
            return _auc(self.counts(bins))
        bins, width = bins[self.rows], bins.max() + 1
        cells, centred = self.half * width + bins, self.values - self.values.mean()
        means = np.bincount(cells, centred, 2 * width) / (np.bincount(cells, None, 2 * width) + 0.1)
        predicted = means[(1 - self.half) * width + bins]
        return float(np.corrcoef(predicted, self.values)[0, 1]) if np.ptp(predicted) else 0.0

    def is_told_by(self, bins: Array) -> bool:
        """Whether the score is some three standard errors above chance."""
        if self.measure == "auc":
            return bool(self.score(bins) > 0.5 + 1.5 / np.sqrt(np.bincount(self.values).min()))
        return bool(self.score(bins) > 4 / np.sqrt(len(self.rows)))

    def counts(self, bins: Array) -> Array:
        """Return the rows of each half, bin and class, (2, n_bins, n_classes)."""
        shape = (2, bins.max() + 1, self.values.max() + 1)
        cells = np.ravel_multi_index((self.half, bins[self.rows], self.values), shape)
        return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def _giveaway(name: str, bins: Array, target: Response) -> Giveaway | None:
    present, has_classes = np.minimum(bins, 1), target.measure == "auc"
    is_present = present[target.rows] == 1
    if min(is_present.sum(), np.sum(~is_present)) >= MIN_GROUP_SIZE:
        score = target.score(present) if has_classes else _separation(target.values, is_present)
        if score >= GIVES_AWAY or (has_classes and _marks_a_class(target.counts(present))):
            return Giveaway(name, "missingness", "auc", score)
    if has_classes:
        counts = target.counts(bins)
        if _marks_a_class(counts):
            return Giveaway(name, "values", "auc", _auc(counts))
        if _balanced_accuracy(counts) < DECIDES:
            return None
    score = target.score(bins)
    return Giveaway(name, "values", target.measure, score) if score >= GIVES_AWAY else None


def _auc(counts: Array) -> float:
    """With the bins in the order of a class's share in one half of the rows, on the other half.

    `roc_auc_score` takes one class at a time, which is too slow for thousands of columns.
    """
    prior = counts.sum(axis=1, keepdims=True) / counts.sum(axis=(1, 2), keepdims=True)
    order = np.argsort((counts + prior) / (counts.sum(axis=2, keepdims=True) + 1), axis=1)
    members = np.take_along_axis(counts[::-1], order, axis=1)
    others = np.take_along_axis(counts[::-1].sum(axis=2, keepdims=True), order, axis=1) - members
    wins = np.sum(members * (others.cumsum(axis=1) - others / 2), axis=1)
    return float(np.mean(wins / members.sum(axis=1) / others.sum(axis=1)))


def _balanced_accuracy(counts: Array) -> float:
    """Of each bin's likeliest class in one half of the rows, on the other half."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    guesses = shares.argmax(axis=2, keepdims=True)
    return float(np.take_along_axis(shares[::-1], guesses, axis=2).sum() / (2 * counts.shape[2]))


def _marks_a_class(counts: Array) -> bool:
    """Whether the bins that hold one class alone in one half of the rows do so in the other.

    An honest strong column has a tail that is all of a common class, or of one among several. So
    there the other rows must share one value, as in a column that the decision fills in.
    """
    pure = (counts >= PURE * counts.sum(axis=2, keepdims=True)) & (counts > 0)
    held_out, totals = counts[::-1], counts.sum(axis=(0, 1))
    right = (pure * held_out).sum(axis=(0, 1))
    marked = (pure * held_out.sum(axis=2, keepdims=True)).sum(axis=(0, 1))
    sure = (right >= PURE * marked) & (right >= np.maximum(totals / 2, MIN_GROUP_SIZE))
    rest = (~pure * held_out.sum(axis=2, keepdims=True)).sum(axis=0)  # (bins, classes)
    largest_share = np.where(
        rest.max(axis=0) >= 0.9 * rest.sum(axis=0), 0.9, 0.4 * (len(totals) == 2)
    )
    return bool((sure & (totals <= largest_share * totals.sum())).any())


def _separation(ranks: Array, marked: Array) -> float:
    """The AUC with which the target's ranks tell marked rows from the others, either way round."""
    return 0.5 + abs(float(ranks[marked].mean() - ranks[~marked].mean())) / len(ranks)


def find_identifiers(frame: pl.DataFrame, n_whole: int = 0) -> tuple[Identifier, ...]:
    """Return the row numbers and the unique text or integer keys. Amounts and dates are neither."""
    reasons = ((c.name, _reason(c.drop_nulls(), n_whole)) for c in frame.head(MAX_ROWS))
    return tuple(Identifier(name, reason) for name, reason in reasons if reason)


def _reason(column: pl.Series, n_whole: int) -> str | None:
    if len(column) < FEWEST_KEYS or not (column.dtype == pl.String or is_whole(column)):
        return None
    if column.n_unique() < DISTINCT_SHARE * len(column):
        return None
    if column.dtype == pl.String:
        moments = split_dates(column)
        are_dates = 2 * moments["dmy"].fill_null(moments["mdy"]).count() > len(column)
        return None if are_dates else "nearly every row has its own text"
    values = column.cast(pl.Float64).to_numpy()
    steps = np.diff(values)  # in a sample, a row's number rises by more than 1
    if (np.abs(steps) == 1).all() or ((steps > 0).all() and steps.sum() < n_whole):
        return "it numbers the rows"
    if any(low <= values.min() and values.max() <= high for low, high in DATE_NUMBERS):
        return None
    if _too_few_repeats(values) or _long_and_even(values):
        return "it numbers the rows" if (steps >= 0).all() else OWN_NUMBER
    return None


def _too_few_repeats(values: Array) -> bool:
    """Measurements collide by chance, least often if spread evenly. Keys are kept from it."""
    n, width = len(values), np.ptp(np.quantile(values, [0.05, 0.95])) / 0.9 + 1
    expected, found = n + width * np.expm1(-n / width), n - len(np.unique(values))
    return bool(found + 2 < expected / 4)


def _long_and_even(values: Array) -> bool:
    low, high = values.min(), values.max()
    if low < 10 ** (KEY_DIGITS - 1) or len(f"{low:.0f}") != len(f"{high:.0f}"):
        return False
    distance = np.abs((np.sort(values) - low) / (high - low) - np.linspace(0, 1, len(values))).max()
    return bool(distance < min(2 / len(values) ** 0.5, 0.1))  # Kolmogorov and Smirnov, at 0.1%
