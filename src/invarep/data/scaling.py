"""Centring and scaling numeric columns, and standing in for their missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from invarep._errors import InputError
from invarep._typing import Array
from invarep.core.arrays import beside, cast, library

EMBEDDING_COLUMNS = 64
"""Fewer columns than this are a table, whatever they look like."""

FARTHEST = 1e12
"""Standard deviations at which a value is held, so that its square fits float32."""


@dataclass(frozen=True)
class Scaling:
    centre: Array
    scale: Array
    flagged: Array  # the columns that had missing values, each of which gets a 0/1 column more
    shared: bool  # whether the columns are one embedding, with one scale

    @classmethod
    def of(
        cls, numbers: Array, weights: Array, names: Sequence[str], *, may_share: bool = True
    ) -> Self:
        numbers = np.array(numbers, dtype=np.float64)
        _refuse_infinity(numbers, names)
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
        return cls(low + span * mean, np.where(spread > 0, spread, 1), flagged, shared)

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
        if not (scaled.min(initial=0) > -FARTHEST and scaled.max(initial=0) < FARTHEST):
            _refuse_infinity(numbers, names)
            scaled = np.clip(np.nan_to_num(scaled, copy=False), -FARTHEST, FARTHEST)
        return np.hstack([scaled, flags]) if len(self.flagged) else scaled

    def on_tensor(self, numbers: Array) -> Array:
        """`apply` without a branch on the values, so that it can be exported."""
        xp, scaled = library(numbers), (numbers - self.centre) / self.scale
        flags = cast(xp.isnan(scaled[:, self.flagged]), scaled.dtype)
        return xp.hstack([xp.nan_to_num(scaled).clip(-FARTHEST, FARTHEST), flags])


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
