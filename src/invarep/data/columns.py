"""What training shows of a feature column: its scale, its levels and its range."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from invarep._errors import Argument, InputError, listing, warn
from invarep._typing import Array
from invarep.data.frames import level_text
from invarep.kernel.arrays import as_type, beside, library

EMBEDDING_COLUMNS = 64
"""Fewer columns than this are a table, whatever they look like."""

FARTHEST = 1e12
"""Standard deviations at which a value is held, so that its square fits float32."""

WILD_FACTOR, WILDEST_FACTOR = 5, 100
"""A wild value is at least the first times as far out as any other. No tail explains the second."""

WILD_VALUES, WILD_SHARE = 3, 0.01
"""A column has at most so many different wild values, or this share of its different values."""

TAIL_VALUES, TAIL_ODDS = 15, 3_000
"""A tail is judged by so many values. It explains a gap that it leaves once in so many columns."""

FILL_VALUE = re.compile(r"-?(9+[6-9]|(\d)\2\2+|999+\.9+)|-9")
"""As "unknown" is coded: 99, 998, -9999, 1111."""


@dataclass(frozen=True)
class Scaling:
    """How numeric columns are centred and scaled. A missing value is put at the centre."""

    centre: Array
    scale: Array
    flagged: Array  # the columns that had missing values, each of which gets a 0/1 column more
    shared: bool  # whether the columns are one embedding, with one scale
    low: Array | float = -FARTHEST  # standardised values are held between these
    high: Array | float = FARTHEST

    @classmethod
    def of(
        cls,
        numbers: Array,
        weights: Array,
        names: Sequence[str],
        *,
        may_share: bool = True,
        is_sample: bool = False,
    ) -> Self:
        """If these rows are only a sample, the others may hold wild values that it does not."""
        numbers = np.array(numbers, dtype=np.float64)
        _refuse_infinity(numbers, names)
        bounds = np.array(fences(numbers))
        if np.isfinite(bounds).any():
            numbers.clip(*bounds, out=numbers)
        missing = np.isnan(numbers)
        flagged = np.flatnonzero(missing.any(axis=0))
        low = np.nan_to_num(np.fmin.reduce(numbers, axis=0))
        span = np.nan_to_num(np.fmax.reduce(numbers, axis=0)) - low

        # Work on values between 0 and 1, whose squares neither overflow nor cancel.
        numbers -= low
        numbers /= np.where(span > 0, span, 1)
        present = np.full(len(span), weights.sum())
        if len(flagged):
            numbers[missing] = 0
            present = np.maximum(weights @ ~missing, np.finfo(float).tiny)
        mean = weights @ numbers / present
        square = weights @ np.square(numbers, out=numbers) / present
        spread = span * np.sqrt(np.maximum(square - mean**2, 0))

        shared = may_share and not len(flagged) and _is_embedding(numbers, spread)
        if shared:
            spread = np.full_like(spread, np.sqrt(np.mean(spread**2)))
        else:  # a two-valued column is 0 or 1 like a category, or a rare flag would be far out
            spread = np.where(np.isclose(square, mean, rtol=1e-12, atol=0), span, spread)
        centre, scale = low + span * mean, np.where(spread > 0, spread, 1)
        farthest = WILD_FACTOR * np.maximum(span / scale, 1) if is_sample else FARTHEST
        return cls(
            centre, scale, flagged, shared, *np.clip((bounds - centre) / scale, -farthest, farthest)
        )

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.flagged)

    def apply(self, numbers: Array, dtype: DTypeLike, names: Sequence[str]) -> Array:
        """Standardise, in float32 only if that is both what came and what is wanted."""
        if library(numbers) is not np:
            _refuse_infinity(numbers, names)
            return beside(numbers, self).on_tensor(numbers)
        dtype = np.promote_types(numbers.dtype, dtype) if numbers.dtype.kind == "f" else np.float64
        with np.errstate(over="ignore"):
            scaled = np.subtract(numbers, self.centre.astype(dtype), dtype=dtype)
            scaled /= self.scale.astype(dtype)
        flags = np.isnan(scaled[:, self.flagged])
        low, high = np.max(self.low, initial=-FARTHEST), np.min(self.high, initial=FARTHEST)
        if not (scaled.min(initial=0) >= low and scaled.max(initial=0) <= high):
            _refuse_infinity(numbers, names)
            scaled[np.isnan(scaled)] = 0
            np.clip(scaled, self.low, self.high, out=scaled)
        return np.hstack([scaled, flags]) if len(self.flagged) else scaled

    def on_tensor(self, numbers: Array) -> Array:
        """`apply` without a branch on the values, so that it can be exported."""
        xp, scaled = library(numbers), (numbers - self.centre) / self.scale
        flags = as_type(xp.isnan(scaled[:, self.flagged]), scaled.dtype)
        return xp.hstack([xp.nan_to_num(scaled).clip(self.low, self.high), flags])


def winsorized(numbers: Array) -> Array:
    """With any wild values held just past the rest of their column, so that they set no scale."""
    return np.clip(numbers, *fences(numbers))


def fences(numbers: Array) -> tuple[Array, Array]:
    """Return bounds for each column that has wild values, and infinite ones for the rest.

    Distances are from the median of a column's different values, which a fill value does not move
    however many rows have it.
    """
    low, high = np.full((2, numbers.shape[1]), np.inf) * [[-1], [1]]
    some = np.sort(_some(numbers).astype(np.float64), axis=0)
    some[1:][some[1:] == some[:-1]] = np.nan
    (median,) = _quantiles(some, [0.5])
    (usual,) = _quantiles(np.abs(some - median), [0.9], without=WILD_VALUES)
    farthest = np.fmax(np.fmax.reduce(numbers) - median, median - np.fmin.reduce(numbers))
    for column in np.flatnonzero(farthest / WILD_FACTOR > usual):  # few need a closer look
        known = numbers[~np.isnan(numbers[:, column]), column]
        low[column], high[column] = _fences(known.astype(np.float64))
    return low, high


def _fences(column: Array) -> tuple[float, float]:
    """Wild values are few, and lie beyond a gap that the other values do not explain.

    In a few rows they are slips, unless the tail is heavy enough to leave such a gap by chance. In
    many they are real, as a top tier or a limit is, unless they are spelled as fill values are.
    """
    values, counts = np.unique(column, return_counts=True)
    away = np.abs(values - np.median(values))
    order = np.argsort(away)
    values, counts, away = values[order], counts[order], away[order]
    fewest = max(len(values) - max(WILD_VALUES, int(WILD_SHARE * len(values))), 2)
    for n in fewest + np.flatnonzero(away[fewest:] / WILD_FACTOR > away[fewest - 1 : -1]):
        reach, gap = away[n - 1], WILDEST_FACTOR
        if counts[n:].max() <= WILD_VALUES and n >= 2 * TAIL_VALUES:
            tail = away[n - TAIL_VALUES : n]
            gap = min(gap, TAIL_ODDS ** np.log(tail / tail[0]).mean())  # by Hill's estimate
        is_fill = all(FILL_VALUE.fullmatch(f"{value:.12g}") for value in values[n:])
        is_none = counts[n:][values[n:] == 0].sum() > WILD_VALUES  # which is an amount
        if is_fill or (away[n] / gap > reach and not is_none):
            return values[:n].min() - reach / 8, values[:n].max() + reach / 8
    return -np.inf, np.inf


def _is_embedding(numbers: Array, spread: Array) -> bool:
    """Many columns of like spread, with hardly a repeated value."""
    if len(spread) < EMBEDDING_COLUMNS or spread.max() > 20 * np.median(spread):
        return False
    ordered = np.sort(numbers[:200], axis=0)
    return bool(np.mean(ordered[1:] != ordered[:-1]) > 0.75)


def _refuse_infinity(numbers: Array, names: Sequence[str]) -> None:
    if (infinite := library(numbers).isinf(numbers).any(0)).any():
        raise InputError(
            f"Column {names[infinite.tolist().index(True)]!r} contains infinity. Replace it with a "
            "finite value, or with NaN to mark it as missing."
        )


FEWEST_ROWS_A_LEVEL = 5
"""A rarer level teaches next to nothing, and a stored one could be somebody's name."""

NUMBER_OR_DATE = r"^[-+$€£]?[\d.,]+%?$|^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}"

NOTICEABLE = 0.05
"""The share of the rows from which it is said that their levels found no room."""


@dataclass(frozen=True)
class Levels:
    """Levels as text, so that 3, 3.0 and "3" agree. None, the missing value, comes last."""

    values: tuple[str | None, ...]
    pooled: float  # the share of the rows whose level is rarer. They get the row of zeros

    def codes(self, column: pl.Series) -> Array:
        """Return each row's index in `values`, or -1."""
        text = column if column.dtype == pl.String else self._as_written(column)
        codes = text.cast(self._enum, strict=False).to_physical().to_numpy()
        if codes.dtype.kind == "f":
            codes = np.nan_to_num(codes, nan=-1)
            if text.has_nulls() and None in self.values[-1:]:
                codes[text.is_null().to_numpy()] = len(self.values) - 1
        return codes.astype(np.int32)

    def including(self, column: pl.Series, copies: Array, room: int) -> Self:
        """With the commonest of a later batch's new levels, after the known ones."""
        is_new = self.codes(column) < 0
        found = _sorted(list(_common_levels(column.filter(is_new), copies[is_new]))[:room])
        values = sorted((*self.values, *found), key=lambda value: value is None)
        return replace(self, values=tuple(values))

    def _as_written(self, column: pl.Series) -> pl.Series:
        """In a few rows, a reader takes levels such as "007" or "TRUE" for numbers or booleans."""
        text, levels = level_text(column), self._enum.categories
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            return text
        plain = levels.str.strip_chars().str.to_lowercase()
        if column.dtype.is_numeric():
            plain = level_text(plain.cast(pl.Float64, strict=False))
        respelled = plain.is_in(text.unique().implode()) & ~plain.is_in(levels.implode())
        plain, levels = plain.filter(respelled), levels.filter(respelled)
        if plain.is_duplicated().any():
            raise InputError(
                f"Column {column.name!r} now holds {column.dtype} values, which cannot tell its "
                f"levels {listing(levels.filter(plain.is_duplicated()))} apart. Read it as text."
            )
        return text.replace(plain, levels) if len(plain) else text

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum([value for value in self.values if value is not None])


def choose_levels(
    columns: Sequence[pl.Series], copies: Array, room: int, *, is_sample: bool = False
) -> tuple[Levels, ...]:
    """Keep the levels that enough rows have, or the commonest if there is no `room` for all."""
    common = [_common_levels(column, copies) for column in columns]
    sizes = sorted(size for own in common for size in own.values())
    cut = sizes[-room - 1] if len(sizes) > room else 0
    chosen, crowded, total = [], [], copies.sum()
    for column, own in zip(columns, common, strict=True):
        # However many columns there are, each keeps its commonest level.
        kept = [level for level, size in own.items() if size > cut] or list(own)[:1]
        n_kept = sum(own[level] for level in kept)
        if sum(own.values()) - n_kept > NOTICEABLE * total:
            crowded.append(column.name)
        chosen.append(Levels(_sorted(kept), float(max(total - n_kept, is_sample) / total)))
    if crowded:
        warn(
            f"There are {len(sizes):,} categories in all, and room for {room:,}. The rarer ones of "
            f"{listing(crowded)} are treated alike, which may cost accuracy. Merge them yourself."
        )
    return tuple(chosen)


def _common_levels(column: pl.Series, copies: Array) -> dict[str | None, float]:
    """The rows of each level that has enough, with the commonest first."""
    text = level_text(column).alias("level")
    if np.all(copies == 1):
        tally = text.value_counts(name="rows")
    else:
        tally = pl.DataFrame([text, pl.Series("rows", copies)]).group_by("level").sum()
    common = tally.filter(tally["rows"] >= FEWEST_ROWS_A_LEVEL).rows()
    return dict(sorted(common, key=lambda row: (row[1], row[0] or ""), reverse=True))


def _sorted(levels: Iterable[str | None]) -> tuple[str | None, ...]:
    return tuple(sorted(levels, key=lambda level: (level is None, level)))


def check_not_amounts(column: pl.Series) -> None:
    """Of text whose levels are mostly rare, as they are if it holds numbers or dates."""
    text = column.drop_nulls().str.strip_chars()
    words = text.filter(text.cast(pl.Float64, strict=False).is_null())
    if 0 < 2 * len(words) < len(text) and words.n_unique() <= 2 * WILD_VALUES:
        raise InputError(
            f"Column {column.name!r} holds mostly numbers, but as text, since it also has "
            f"{listing(words.unique(maintain_order=True), most=3)}. As categories they would teach "
            "nothing. Make those cells numbers or missing, or name the column in ",
            Argument("categorical_features"),
            ".",
        )
    if 2 * text.str.contains(NUMBER_OR_DATE).sum() > len(text):
        warn(
            f"Column {column.name!r} is text with hardly a repeated value, so it teaches next to "
            "nothing. If it holds numbers or dates, convert it."
        )


TAIL = 0.01
"""Left outside at each end. The extremes of a money column would hold it in any unit."""

FEWEST_VALUES = 50
"""Fewer do not show a range."""

MOST_ROWS, MOST_CELLS = 5_000, 500_000
"""A share of the rows is known well enough from this many."""


@dataclass(frozen=True)
class Ranges:
    """Where each numeric column lay in training, to notice a change of unit or of population.

    The median is set apart, so that a column of mostly zeros is judged by its other values.
    """

    median: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, numbers: Array, watched: Array | bool = True) -> Self:
        numbers = _some(numbers).astype(np.float64)
        (median,) = _quantiles(numbers, [0.5])
        numbers[numbers == median] = np.nan
        low, high = _quantiles(numbers, [TAIL, 1 - TAIL])
        watched = watched & (np.count_nonzero(~np.isnan(numbers), axis=0) >= FEWEST_VALUES)
        return cls(median, np.where(watched, low, -np.inf), np.where(watched, high, np.inf))

    def count(self, numbers: Array) -> Array:
        """For each column, about how many values lie outside, and how many were compared."""
        some = _some(numbers)
        compared = (some < self.median) | (some > self.median)
        outside = compared & ((some < self.low) | (some > self.high))
        return np.sum([outside, compared], axis=1) * (len(numbers) / max(len(some), 1))


def _some(numbers: Array) -> Array:
    most = int(np.clip(MOST_CELLS // max(numbers.shape[1], 1), 4 * FEWEST_VALUES, MOST_ROWS))
    if len(numbers) <= most:
        return numbers
    return numbers[np.sort(np.random.default_rng(0).choice(len(numbers), most, replace=False))]


def _quantiles(numbers: Array, shares: list[float], without: int = 0) -> Array:
    """Of each column's known values, `without` so many of the largest.

    `np.nanquantile` would loop over the columns.
    """
    last = np.maximum(np.count_nonzero(~np.isnan(numbers), axis=0) - 1 - without, 0)
    places = np.rint(np.outer(shares, last)).astype(int)
    return np.take_along_axis(np.sort(numbers, axis=0), places, axis=0)


EXAMPLES, LONGEST = 3, 60
"""Unseen categories that are quoted for each column, and their characters."""

COLUMNS = 8
"""Columns that are named. A row without its embedding has hundreds."""

BULK, STRAY_VALUES = 0.25, 4
"""A column has changed if this share of its values is out of the ordinary, and this many more."""


@dataclass(frozen=True)
class Unseen:
    """What later rows hold that training did not, by column. That of batches adds up."""

    categories: Counter[str] = field(default_factory=Counter)
    examples: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # (column, level)
    blanks: Counter[str] = field(default_factory=Counter)  # where there were none
    outside: Counter[str] = field(default_factory=Counter)
    compared: Counter[str] = field(default_factory=Counter)  # with their range

    def note_categories(self, column: pl.Series, is_new: Array, levels: Levels) -> None:
        """Count the rows without a known level, if they are more than the rare ones explain."""
        count = int(is_new.sum())
        if count > (STRAY_VALUES + (levels.pooled + BULK) * len(column) if levels.pooled else 0):
            self.categories[column.name] = count
            new = level_text(column.filter(is_new)).unique(maintain_order=True)
            self.examples.update((column.name, level) for level in new.head(EXAMPLES))

    def __add__(self, other: "Unseen") -> "Unseen":
        return Unseen(*map(add, vars(self).values(), vars(other).values()))

    def warn(self) -> None:
        categories = []
        for name, count in self.categories.items():
            examples = [_quoted(level) for column, level in self.examples if column == name]
            categories.append(f"{count:,} in {name!r} (such as {', '.join(examples[:EXAMPLES])})")
        _warn_of("Some rows have categories unseen in training, which count as none", categories)
        blanks = [f"{count:,} in {name!r}" for name, count in self.blanks.most_common()]
        _warn_of("Some rows lack a number that every training row had", blanks)
        outside = [
            f"{count / self.compared[name]:.0%} in {name!r}"
            for name, count in self.outside.most_common()
            if count > STRAY_VALUES + BULK * self.compared[name]
        ]
        _warn_of(
            "Many values lie outside the range that held 98% of them in training",
            outside,
            " Check for a change of unit or of coding. If the rows are right, the model was not "
            "made for them, so fit it again.",
        )


def _warn_of(
    finding: str, columns: list[str], remedy: str = " Their results are less sure."
) -> None:
    if len(columns) > COLUMNS:
        columns[COLUMNS:] = [f"and some in {len(columns) - COLUMNS:,} more"]
    if columns:
        warn(f"{finding}: {'; '.join(columns)}.{remedy}")


def _quoted(value: str | None) -> str:
    if value is None:
        return "an empty cell"
    return repr(value if len(value) <= LONGEST else value[:LONGEST] + "...")
