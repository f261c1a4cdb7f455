"""Which rows belong to one subject, where the caller has not said: by a key, or as copies.

Being alike is not enough, since strangers in a table of few values are often identical. Rows are
copies if, up to some distance, they share a label, as the very next rows do not, and if chance
would seldom put rows so close.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, warn
from invarep._typing import Array
from invarep.data.columns import winsorized
from invarep.data.frames import as_column, as_frame, dense_ranks
from invarep.data.groups import quintile_edges, words_of
from invarep.data.rows import Rows, Source, Survey, row_keys
from invarep.data.schema import Features, framed, is_matrix
from invarep.kernel.arrays import slices

KEY_NAME = re.compile(r"\b(id|ssn|uu?id|guid|key|no|nr|num|number)$|^id\b")
PERSON_NAME = re.compile(
    r"\b(person|subject|patient|customer|client|user|member|employee|applicant|borrower|student"
    r"|account|household|e ?mail|phone)(id|name)?$"
)
FEWEST_KEYS, FEWEST_UNNAMED_KEYS = 20, 100
MOST_ROWS_A_SUBJECT = 30
"""A key with more rows to a value, such as a branch, is a category that new rows will share."""

MOST_ROWS, MOST_CELLS = 50_000, 20_000_000
"""Linking near-copies compares rows in pairs, which is done up to these sizes."""

SCREENED_ROWS, SCREENING_PROBES, LINKING_PROBES = 5_000, 128, 512
"""Every fit looks for copies, so the first look is a short one."""

MOST_LABELS, MOST_CLASSES = 8, 50
"""The label columns that are looked at, and the values from which numbers are cut into bins."""

FEWEST_COPIES = 0.02
"""A smaller share of the rows moves no figure."""

WIDEST_TABLE = 32
"""With more columns than this, a few that change hardly move the Euclidean distance."""

MOST_COPIES, FEWEST_SETS, FEWEST_SUBJECTS = 200, 100, 5
"""Larger sets of near rows, or fewer in all or to a label, are clusters that new rows will join."""

SIGMAS, CLEARLY = 3.5, 4
"""Strangers must differ in their label this surely, and this many times as often as copies do."""

REMEDY = " To say which rows belong together, pass ", Argument("subjects"), "."

Distances = Callable[[Array], Array]
"""From each of some rows of a matrix, given by index, to every row. Equal rows are 0 apart."""


class Copies(NamedTuple):
    """Rows within `radius` of each other."""

    distances: Distances
    radius: float
    evidence: float
    per_row: float  # the copies that a probed row has, on average
    are_exact: bool


def linked(source: Source, survey: Survey) -> tuple[Source, Survey]:
    """Give the rows the subjects that they show, if they have none. That is warned of."""
    sample = survey.sample.rows
    if sample.subjects is not None or not (subjects_of := _find_subjects(source, survey)):
        return source, survey

    def link(rows: Rows) -> Rows:
        return replace(rows, subjects=subjects_of(rows).astype(np.uint64))

    return source.where(link), replace(survey, sample=replace(survey.sample, rows=link(sample)))


def _find_subjects(source: Source, survey: Survey) -> Callable[[Rows], Array] | None:
    """Return what tells the subjects of any batch of this source, or None if there is no need."""
    sample, n_rows = survey.sample.rows, survey.n_rows
    for place, name in find_keys(sample).items():
        warn(f"Rows with the same {name!r} are kept together, as one subject's.", *REMEDY)
        return partial(_by_key, place=place)

    prints = pl.Series(_prints(sample.X))
    n_repeats = len(sample) - prints.n_unique()
    screened = _screened(sample, prints, n_repeats)
    if not (copies := _find_copies(screened, SCREENING_PROBES)):
        return Rows.position_array if _weights_are_copies(screened) else None
    if copies.are_exact:
        # A sample holds a row's copy with the chance that it holds any row.
        if n_repeats * n_rows < FEWEST_COPIES * len(sample) ** 2:
            return None
        warn("Many rows are copies of others, and are kept together as one subject's.", *REMEDY)
        return _by_features
    if n_rows <= min(MOST_ROWS, MOST_CELLS // sample.X.shape[1]):
        return _by_near_copies(source.sample(n_rows))
    if copies.per_row >= 2:
        raise InputError(
            "Most rows are near-copies of others, and they are too many to match up, so figures "
            "would look better and surer than they are.",
            *REMEDY,
            " If all are independent, number them.",
        )
    warn("Some rows are near-copies of others, so intervals may be a little narrow.", *REMEDY)
    return _by_features


def find_keys(rows: Rows) -> dict[int, str]:
    """The places and names of the columns that say whose row each is.

    A name or serial numbers only raise the question. It is settled by the values: each belongs to
    one of the given subjects, or to one group and often not to that of its neighbour. Where nearly
    all rows are in one group most values do so by chance, which does not count.
    """
    X = rows.X
    if isinstance(X, pl.DataFrame):
        columns = dict(enumerate(X))
    else:
        places = np.arange(X.shape[1])
        if is_matrix(X):  # which may be wide, and in which only serial numbers count
            places = places[(X[:FEWEST_KEYS] == np.rint(X[:FEWEST_KEYS])).all(axis=0)]
            places = places[np.fmax.reduce(X[:, places]) >= FEWEST_UNNAMED_KEYS - 1]
        columns = {place: as_column(X[:, place], f"x{place}") for place in places.tolist()}
    return {place: column.name for place, column in columns.items() if _is_key(column, rows)}


def is_whole(column: pl.Series) -> bool:
    is_number = column.dtype.is_numeric() and column.count() > 0
    return is_number and (column.cast(pl.Float64) % 1 == 0).all()


def _is_key(column: pl.Series, rows: Rows) -> bool:
    words, known = words_of(column.name), column.drop_nulls()
    is_text = column.dtype == pl.String
    is_named = bool(KEY_NAME.search(words) or (is_text and PERSON_NAME.search(words)))
    if not ((is_named or _is_serial(known)) and (is_text or is_whole(known))):
        return False
    count = known.n_unique()
    n_repeats = len(known) - count
    if count < FEWEST_KEYS or n_repeats < 2 * FEWEST_KEYS:
        return False

    def tells(owners: Array, least_turns: float) -> bool:
        def pairs(owners: Array) -> pl.DataFrame:
            return pl.DataFrame({"key": column, "owner": owners}).drop_nulls().unique()

        found = pairs(owners)
        if (strays := found.height - count) > 0.02 * n_repeats:
            return False
        by_chance = pairs(np.random.default_rng(0).permutation(owners)).height - count
        n_turns = len(found.sort("key")["owner"].rle())
        return by_chance > 10 * (strays + 1) and n_turns > least_turns * count

    if is_named and rows.subjects is not None and tells(rows.subjects, 0.9):
        return True
    is_fine = len(known) <= MOST_ROWS_A_SUBJECT * count
    return is_fine and any(tells(_codes(attribute), 0.1) for attribute in rows.s[:, :MOST_LABELS])


def _is_serial(known: pl.Series) -> bool:
    """Whether these are numbers that fill nearly all of their range."""
    low, high = cast("tuple[float, float]", (known.min(), known.max()))
    span = high - low + 1 if known.dtype.is_numeric() and len(known) else 0
    is_in_reach = FEWEST_UNNAMED_KEYS <= span <= len(known) / 0.9  # before the dearer count
    return bool(is_in_reach and span <= known.n_unique() / 0.9)


def _by_key(rows: Rows, place: int) -> Array:
    """A row without an id is a subject of its own."""
    ids = as_frame(rows.X[:, place], "X")
    own = ~rows.position_array().astype(np.uint64)
    return np.where(ids.to_series().is_null(), own, row_keys(ids))


def _by_features(rows: Rows) -> Array:
    return row_keys(framed(rows.X))


def _by_near_copies(everyone: Rows) -> Callable[[Rows], Array] | None:
    """Each row joins the nearest of some leaders, so that no chain of pairs can join strangers."""
    if not (copies := _find_copies(everyone, LINKING_PROBES)):
        return None
    n, positions = len(everyone), everyone.position_array()
    leaders, nearest = positions.copy(), np.full(n, np.inf)
    for batch in np.array_split(np.random.default_rng(0).permutation(n), 1 + n // 64):
        candidates = batch[nearest[batch] > copies.radius]
        for row, away in zip(candidates, copies.distances(candidates), strict=True):
            if nearest[row] > copies.radius:
                close = np.flatnonzero(away <= copies.radius)
                joins = close[away[close] < nearest[close]]
                leaders[joins], nearest[joins] = positions[row], away[joins]
    if (n_subjects := len(np.unique(leaders))) > (1 - FEWEST_COPIES) * n:
        return None
    warn(
        f"Many rows are near-copies of others. The {n:,} rows are kept together as those of "
        f"{n_subjects:,} subjects.",
        *REMEDY,
    )
    return lambda rows: leaders[np.searchsorted(positions, rows.position_array())]


def _weights_are_copies(rows: Rows) -> bool:
    """Whether a row of weight 3 is one subject that counts thrice, and not three who are alike."""
    counts = np.minimum(rows.copies(), 2).astype(int)
    repeated = np.repeat(np.arange(len(rows)), counts)
    is_open = rows.weight_type == "auto" and counts.max() > 1
    return is_open and bool(_find_copies(rows[repeated], SCREENING_PROBES))


def _screened(rows: Rows, prints: pl.Series, n_repeats: int) -> Rows:
    """Rows that are neighbours in the finest column. Unlike a random few, they keep copies.

    If equal features come with equal labels, two of a row show as much as any number.
    """
    labels = rows.s.hash_rows() ^ (0 if rows.y is None else rows.y.hash_rows(1))
    kept = np.arange(len(rows))
    if len(rows) - (prints.hash() ^ labels).n_unique() >= 0.95 * n_repeats > 0:
        kept = np.flatnonzero(prints.is_first_distinct() | prints.is_last_distinct())
    if len(kept) > SCREENED_ROWS:
        some = np.sort(as_numbers(rows.X[kept[:: len(kept) // 200]]), axis=0)
        finest = int(np.count_nonzero(np.diff(some, axis=0), axis=0).argmax())
        order = np.argsort(as_numbers(rows.X[:, finest : finest + 1][kept])[:, 0])
        kept = kept[np.sort(order[(len(kept) - SCREENED_ROWS) // 2 :][:SCREENED_ROWS])]
    return rows[kept]


def _prints(X: Features) -> Array:
    """Equal for equal rows. Quicker than `row_keys`, but only within one batch."""
    if not is_matrix(X):
        return framed(X).hash_rows().to_numpy()
    bits = np.ascontiguousarray(X).view(f"u{min(X.dtype.itemsize, 4)}")
    return np.einsum("ij,j->i", bits, np.random.default_rng(0).integers(2**63, size=bits.shape[1]))


def as_numbers(X: Features) -> Array:
    """With text as its place in sorted order, and a missing value as less than any other."""
    if not is_matrix(X):
        ranked = pl.DataFrame([dense_ranks(c) if c.dtype == pl.String else c for c in framed(X)])
        X = ranked.select(pl.all().to_physical().cast(pl.Float64)).to_numpy()
    x = winsorized(np.where(np.isfinite(X), X, np.nan))
    return np.where(np.isnan(x), np.fmin.reduce(x, initial=0) - 1, x)


def _codes(label: pl.Series) -> Array:
    if label.dtype.is_numeric() and label.n_unique() > MOST_CLASSES:
        return np.searchsorted(quintile_edges(label.drop_nulls().to_numpy()), label.to_numpy())
    return dense_ranks(label).fill_null(0).to_numpy().astype(np.intp)


def _euclidean(x: Array) -> Distances:
    """Squared, on standardised columns."""
    x = x / np.abs(x).max(axis=0).clip(min=1e-30)  # so that no square overflows
    x = ((x - x.mean(axis=0)) / x.std(axis=0).clip(min=1e-30)).astype(np.float32)
    squares = np.einsum("ij,ij->i", x, x)

    def distances(rows: Array) -> Array:
        squared = -2 * x[rows] @ x.T
        squared += squares
        squared += squares[rows, None] * (1 - 1e-5)  # less what rounding could leave
        return np.maximum(squared, 0, out=squared)

    return distances


def _coincidence(x: Array) -> Distances:
    """The chance that a row lies between the two in every column, were the columns independent.

    Sharing a rare value counts for much, and differing in one column for little.
    """
    columns = []
    for column in x.T:
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares = (counts / len(x)).astype(np.float32)
        # A shared value's own rows may be the copies, so they make too much of the chance.
        columns.append((np.cumsum(shares)[value] - shares[value] / 2, shares[value] ** 1.5))

    def distances(rows: Array) -> Array:
        chances = np.full((len(rows), len(x)), 1e30, np.float32)  # with room to shrink
        for some in slices(len(rows), 1 + 2**16 // len(x)):
            for ranks, ties in columns:
                between = ranks - ranks[rows[some], None]
                np.abs(between, out=between)
                between += ties[rows[some], None]
                chances[some] *= between
        chances[chances == chances[np.arange(len(rows)), rows, None]] = 0
        return chances

    return distances


def _find_copies(rows: Rows, n_probes: int) -> Copies | None:
    """Look around some rows: random ones, and a third with an exact copy, so that a few show."""
    x, rng = as_numbers(rows.X), np.random.default_rng(0)
    if (count := min(MOST_COPIES, len(x) // 20)) < 2:
        return None
    _, first, kinds, sizes = np.unique_all(_prints(x + 0.0))  # with one zero
    repeated = rng.permutation(first[sizes > 1])[: n_probes // 3]
    probes = np.union1d(repeated, rng.permutation(len(x))[: n_probes - len(repeated)])
    n_exact = np.minimum(sizes[kinds[probes]] - 1, count)

    # More rows around a probe than this are a cluster, which new rows will join.
    frames = [rows.s] if rows.y is None else [rows.s, rows.y]
    labels = [_codes(column) for frame in frames for column in frame[:, :MOST_LABELS]]
    cells = reduce(lambda a, b: np.unique(a * len(x) + b, return_inverse=True)[1], labels)
    most = np.minimum(np.bincount(cells)[cells[probes]] // 2, len(x) // FEWEST_SETS)
    fellows = np.min([np.bincount(codes)[codes[probes]] for codes in labels], axis=0)
    most = np.minimum(np.maximum(most, n_exact), (fellows - 1) // FEWEST_SUBJECTS)

    def search(metric: Callable[[Array], Distances]) -> Copies | None:
        distances = metric(x)
        neighbours, away = _nearest(distances, probes, count)
        ordered = np.sort(away, axis=None)
        # From 0 up, each radius holds about a fifth more pairs than the last.
        radii = np.union1d(ordered[np.geomspace(1, away.size, 60).astype(int) - 1], 0)
        n_pairs = np.searchsorted(ordered, radii, "right")
        inside = np.count_nonzero(away <= radii[:, None, None], axis=2)
        inside[(inside > most) | (inside == count)] = 0
        evidence = np.zeros(len(radii))
        for codes in labels:
            own = _evidence(codes[neighbours] != codes[probes, None], inside)
            evidence += own * (own.any() and not _is_plain_to_see(codes, x))
        if not evidence.any():
            return None
        shuffled = metric(np.random.default_rng(0).permuted(x, axis=0))
        by_chance = np.sort(_nearest(shuffled, probes, count)[1], axis=None)
        evidence *= n_pairs > 2 * np.searchsorted(by_chance, radii, "right")
        # A wider radius that gains little has only taken in some strangers.
        best = np.argmax(evidence >= 0.95 * evidence.max())
        per_row, are_exact = n_pairs[best] / len(probes), n_exact.sum() > 0.8 * n_pairs[best]
        return Copies(distances, radii[best], evidence[best], per_row, are_exact)

    metrics = [_euclidean, _coincidence] if x.shape[1] <= WIDEST_TABLE else [_euclidean]
    found = (copies for copies in map(search, metrics) if copies and copies.evidence)
    return max(found, key=lambda copies: copies.evidence, default=None)


def _nearest(distances: Distances, probes: Array, count: int) -> tuple[Array, Array]:
    """(probes, count): the rows nearest to each probe, in order, and how far away they are."""
    away, lines = distances(probes), np.arange(len(probes))[:, None]
    away[lines, probes[:, None]] = np.inf
    rows = np.argpartition(away, count, axis=1)[:, :count]
    rows = rows[lines, np.argsort(away[lines, rows], axis=1)]
    return rows, away[lines, rows]


def _evidence(differs: Array, inside: Array) -> Array:
    """For each radius, how much oftener the next row differs from a probe than the rows inside.

    `differs` tells that of the label, as (probes, neighbours), and `inside` counts the rows, as
    (radii, probes). The result is 0 where the difference is unclear.
    """
    lines, has_any = np.arange(len(differs)), inside > 0
    copies = np.cumsum(differs, axis=1)[lines, inside - 1] / np.maximum(inside, 1) * has_any
    strangers = differs[lines, inside] * has_any
    excess = strangers - copies
    is_clear = excess.sum(axis=1) >= SIGMAS * np.linalg.norm(excess, axis=1)
    is_clear &= strangers.sum(axis=1) >= CLEARLY * copies.sum(axis=1)
    return (excess - copies).sum(axis=1) * is_clear  # a stranger taken in counts double


def _is_plain_to_see(codes: Array, x: Array) -> bool:
    """Whether one column gives the label away in a few steps, so that any equal rows share it."""
    ties = np.random.default_rng(0).random(len(x))
    steps = (np.count_nonzero(np.diff(codes[np.lexsort((ties, column))])) for column in x.T)
    return bool(min(steps) <= max(len(x) / (2 * MOST_COPIES), codes.max()))
