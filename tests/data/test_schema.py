"""A stored rule names rows by their fingerprints, so these may never change."""

import struct

import numpy as np
import polars as pl

from invarep.data.schema import Schema


def fingerprints(X):
    return Schema.infer(X[:1], np.ones(1)).encode(X).fingerprints().tolist()


def as_documented(row):
    h = 0
    for value in row:
        h ^= 0x7FF8 << 48 if value is None else int.from_bytes(struct.pack(">d", value))
        h = h * 0x9E3779B97F4A7C15 % 2**64
        h ^= h >> 29
    return h


def test_numbers_come_first_and_then_the_places_of_the_levels():
    frame = pl.DataFrame({"town": ["Ayr", "Bude"], "amount": [1.5, None], "flag": [True, False]})
    schema = Schema.infer(pl.concat([frame] * 5), np.ones(10))
    expected = [as_documented(row) for row in ([1.5, 1, 3], [None, 0, 4])]
    assert schema.encode(frame).fingerprints().tolist() == expected


def test_equal_values_have_one_fingerprint_however_they_are_held():
    X = np.array([[2, 0.0], [2, -0.0], [2, np.nan], [2, -np.nan]])
    expected = [as_documented([2, 0])] * 2 + [as_documented([2, None])] * 2
    for held in (X, X.astype(">f8"), X.astype("f4"), np.asfortranarray(X), pl.DataFrame(X)):
        assert fingerprints(held) == expected
    assert fingerprints(X[:1].astype(">i2")) == expected[:1]
