"""Whose rows they are: one key for each person, firm or document that several rows describe."""

from hashlib import blake2b

import numpy as np
import polars as pl

from invarep._typing import Array, Data
from invarep.data.frames import as_frame, check_complete

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def subject_keys(subjects: Data) -> Array:
    """Turn ids, in one column or several, into integers that depend on the id alone."""
    frame = as_frame(subjects, "subjects")
    check_complete(frame, "subjects")
    keys, *others = map(_keys, frame)
    for other in others:
        keys = scrambled(keys + GOLDEN_RATIO) + other
    return keys


def uniform_draws(keys: Array, seed: int, purpose: str) -> Array:
    """One uniform number for each key.

    This is the SplitMix64 generator, whose n-th output needs none of the earlier ones.
    """
    start = np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)
    return (scrambled(start + keys.astype(np.uint64) * GOLDEN_RATIO) >> np.uint64(11)) * 2.0**-53


def scrambled(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _keys(column: pl.Series) -> Array:
    """A whole number is its own key, whatever its type. polars' hashes change between releases."""
    if column.dtype == pl.String or column.dtype == pl.Int128:
        text = column.cast(pl.String)
        names = text.unique()
        digests = b"".join(blake2b(name.encode(), digest_size=8).digest() for name in names)
        return text.replace_strict(names, np.frombuffer(digests, "<u8")).to_numpy()
    values = column.to_physical().to_numpy()
    if not column.dtype.is_float():
        return values.astype(np.uint64)
    whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
    as_integers = np.where(whole, values, 0).astype(np.int64).astype(np.uint64)
    return np.where(whole, as_integers, values.astype(np.float64).view(np.uint64))
