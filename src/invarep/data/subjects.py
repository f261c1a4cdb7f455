"""Which rows belong to one subject, where the caller has not said: by a key, or as copies.

Being alike is not enough, since strangers in a table of few values are often identical. Rows are
copies if, up to some distance, they share a label, as the very next rows do not, and if chance
would seldom put rows so close.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import Argument, InputError, warn
from invarep._typing import Array
from invarep.data.columns import winsorized
from invarep.data.frames import as_column, as_frame
from invarep.data.groups import quintile_edges, words_of
from invarep.data.rows import Reservoir, Rows, Source, Survey, row_keys
from invarep.data.schema import Features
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

LEAST_SURPRISE = 0.2
"""And this share of what any two rows do. Otherwise the features simply decide the label."""

REMEDY = " To say which rows belong together, pass ", Argument("subjects"), "."

Linker = Callable[[Rows], Rows]

Distances = Callable[[Array], Array]
"""From each of some rows of a matrix, given by index, to every row. Equal rows are 0 apart."""


def linked(source: Source, survey: Survey) -> tuple[Source, Survey]:
    """Give the rows the subjects that they show, if they have none. That is warned of."""
    if link := find_linker(source, survey):
        source = source.where(link)
        survey = replace(survey, sample=replace(survey.sample, rows=link(survey.sample.rows)))
    return source, survey


def find_linker(source: Source, survey: Survey) -> Linker | None:
    """Return what gives any batch of this source its subjects, or None if there is no need."""
    sample, n_rows = survey.sample.rows, survey.n_rows
    if sample.subjects is not None:
        return None
    for place, name in find_keys(sample).items():
        warn(f"Rows with the same {name!r} are kept together, as one subject's.", *REMEDY)
        return partial(_by_key, place=place)

    prints = _prints(sample.X)
    screened = _slab(_at_most_twice(sample, prints))
    if not (copies := Copies.find(screened, SCREENING_PROBES)):
        return _by_position if _weights_are_copies(screened) else None
    if copies.are_exact:
        # A sample holds a row's copy with the chance that it holds any row.
        if (len(sample) - len(np.unique(prints))) * n_rows < FEWEST_COPIES * len(sample) ** 2:
            return None
        warn("Many rows are copies of others, and are kept together as one subject's.", *REMEDY)
        return _by_features
    if n_rows <= min(MOST_ROWS, MOST_CELLS // sample.X.shape[1]):
        whole = partial(_reservoir, size=n_rows)
        return _near_copy_linker(sample if len(sample) == n_rows else source.reduce(whole).rows)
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
    elif X.dtype.kind in "iuf":
        head = X[:FEWEST_KEYS]
        whole = np.flatnonzero((head == np.rint(head)).all(axis=0))
        whole = whole[np.fmax.reduce(X[:, whole]) >= FEWEST_UNNAMED_KEYS - 1]
        columns = {int(place): as_column(X[:, place], f"x{place}") for place in whole}
    else:
        columns = {i: column.alias(f"x{i}") for i, column in enumerate(as_frame(X, "X"))}
    return {place: column.name for place, column in columns.items() if _is_key(column, rows)}


def is_whole(column: pl.Series) -> bool:
    if not (column.dtype.is_numeric() and column.count()):
        return False
    values = (column.drop_nulls() if column.has_nulls() else column).cast(pl.Float64).to_numpy()
    return bool((np.isfinite(values) & (values == np.rint(values))).all())


def _is_key(column: pl.Series, rows: Rows) -> bool:
    words, known = words_of(column.name), column.drop_nulls()
    if column.dtype == pl.String:
        is_named = may_be_key = bool(KEY_NAME.search(words) or PERSON_NAME.search(words))
    else:
        is_named = bool(KEY_NAME.search(words))
        may_be_key = is_whole(known) and (is_named or _is_serial(known))
    count = known.n_unique() if may_be_key else 0
    n_repeats = len(known) - count
    if count < FEWEST_KEYS or n_repeats < 2 * FEWEST_KEYS:
        return False

    def pairs(owners: Array) -> pl.DataFrame:
        return pl.DataFrame({"key": column, "owner": owners}).drop_nulls().unique()

    def tells(owners: Array, least_turns: float) -> bool:
        found = pairs(owners).sort("key")
        if (strays := found.height - count) > 0.02 * n_repeats:
            return False
        by_chance = pairs(np.random.default_rng(0).permutation(owners)).height - count
        return by_chance > 10 * (strays + 1) and len(found["owner"].rle()) > least_turns * count

    if is_named and rows.subjects is not None and tells(rows.subjects, 0.9):
        return True
    is_fine = len(known) <= MOST_ROWS_A_SUBJECT * count
    return is_fine and any(tells(_codes(attribute), 0.1) for attribute in rows.s[:, :MOST_LABELS])


def _is_serial(numbers: pl.Series) -> bool:
    span = np.ptp(numbers.to_numpy().astype(np.float64)) + 1
    is_in_reach = FEWEST_UNNAMED_KEYS <= span <= len(numbers) / 0.9  # before the dearer count
    return bool(is_in_reach and span <= numbers.n_unique() / 0.9)


def _by_key(rows: Rows, place: int) -> Rows:
    """A row without an id is a subject of its own."""
    ids = as_frame(rows.X[:, place], "X")
    own = ~rows.position_array().astype(np.uint64)
    return replace(rows, subjects=np.where(ids.to_series().is_null(), own, row_keys(ids)))


def _by_features(rows: Rows) -> Rows:
    return replace(rows, subjects=row_keys(as_frame(rows.X, "X")))


def _by_position(rows: Rows, positions: Array | None = None, leaders: Array | None = None) -> Rows:
    """Rows at these `positions` follow their `leaders`. Any others are subjects of their own."""
    own = rows.position_array()
    if positions is not None and leaders is not None:
        places = np.searchsorted(positions, own) % len(positions)
        own = np.where(positions[places] == own, leaders[places], own)
    return replace(rows, subjects=own.astype(np.uint64))


def _near_copy_linker(rows: Rows) -> Linker | None:
    rows = rows[np.argsort(rows.position_array())]
    copies = Copies.find(rows, LINKING_PROBES)
    leaders = copies.leaders(len(rows)) if copies else np.arange(len(rows))
    n_subjects, positions = len(np.unique(leaders)), rows.position_array()
    if n_subjects > (1 - FEWEST_COPIES) * len(rows):
        return None
    warn(
        f"Many rows are near-copies of others. The {len(rows):,} rows are kept together as those "
        f"of {n_subjects:,} subjects.",
        *REMEDY,
    )
    return partial(_by_position, positions=positions, leaders=positions[leaders])


def _reservoir(rows: Rows, size: int) -> Reservoir:
    return Reservoir.of(rows, np.zeros(len(rows)), size)


def _weights_are_copies(rows: Rows) -> bool:
    """Whether a row of weight 3 is one subject that counts thrice, and not three who are alike."""
    counts = np.minimum(rows.copies(), 2).astype(int)
    repeated = np.repeat(np.arange(len(rows)), counts)
    is_open = rows.weight_type == "auto" and counts.max() > 1
    return is_open and bool(Copies.find(rows[repeated], SCREENING_PROBES))


def _at_most_twice(rows: Rows, prints: Array) -> Rows:
    """If equal features come with equal labels, two of a row show as much as any number."""
    kinds = pl.Series(prints)
    n_repeats = len(rows) - kinds.n_unique()
    if not n_repeats:
        return rows
    labels = rows.s.hash_rows() ^ (0 if rows.y is None else rows.y.hash_rows(1))
    if len(rows) - pl.DataFrame({"x": kinds, "labels": labels}).n_unique() < 0.95 * n_repeats:
        return rows
    return rows[(kinds.is_first_distinct() | kinds.is_last_distinct()).to_numpy()]


def _slab(rows: Rows) -> Rows:
    """Rows that are neighbours in the finest column. Unlike a random few, they keep copies."""
    if len(rows) <= SCREENED_ROWS:
        return rows
    some = np.sort(as_numbers(rows.X[:: len(rows) // 200]), axis=0)
    finest = int(np.count_nonzero(np.diff(some, axis=0), axis=0).argmax())
    order = np.argsort(as_numbers(rows.X[:, finest : finest + 1])[:, 0])
    return rows[np.sort(order[(len(rows) - SCREENED_ROWS) // 2 :][:SCREENED_ROWS])]


def _prints(X: Features) -> Array:
    """Equal for equal rows. Quicker than `row_keys`, but only within one batch."""
    if isinstance(X, pl.DataFrame) or X.dtype.kind not in "biuf":
        return as_frame(X, "X").hash_rows().to_numpy()
    bits = np.ascontiguousarray(X).view(f"u{min(X.itemsize, 4)}")
    return np.einsum("ij,j->i", bits, np.random.default_rng(0).integers(2**63, size=bits.shape[1]))


def as_numbers(X: Features) -> Array:
    """With text as its place in sorted order, and a missing value as less than any other."""
    if isinstance(X, pl.DataFrame) or X.dtype.kind not in "biuf":
        ranked = as_frame(X, "X").with_columns(pl.col(pl.String).rank("dense"))
        X = ranked.select(pl.all().to_physical().cast(pl.Float64)).to_numpy()
    x = winsorized(np.where(np.isfinite(X), X, np.nan))
    return np.where(np.isnan(x), np.fmin.reduce(x, initial=0) - 1, x)


def _codes(label: pl.Series) -> Array:
    if label.dtype.is_numeric() and label.n_unique() > MOST_CLASSES:
        return np.searchsorted(quintile_edges(label.drop_nulls().to_numpy()), label.to_numpy())
    return label.rank("dense").fill_null(0).to_numpy().astype(np.intp)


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


@dataclass(frozen=True)
class Neighbours:
    """The rows nearest to each of some probes, in order."""

    probes: Array  # (probes,)
    rows: Array  # (probes, neighbours)
    distances: Array  # (probes, neighbours)

    @classmethod
    def of(cls, distances: Distances, probes: Array, count: int) -> Self:
        away = distances(probes)
        away[np.arange(len(probes)), probes] = np.inf
        rows = np.argpartition(away, count, axis=1)[:, :count]
        away = np.take_along_axis(away, rows, axis=1)
        order = np.argsort(away, axis=1)
        return cls(probes, *(np.take_along_axis(part, order, axis=1) for part in (rows, away)))

    def radii(self) -> Array:
        """From 0 up, each holding about a fifth more pairs than the last."""
        ranks = np.geomspace(1, self.distances.size, 60).astype(int) - 1
        return np.unique(np.append(np.sort(self.distances, axis=None)[ranks], 0))

    def within(self, radius: float) -> Array:
        return np.count_nonzero(self.distances <= radius, axis=1)

    def evidence(self, inside: Array, codes: Array) -> Array:
        """How much oftener the next row differs from a probe in its label than the rows inside.

        `inside` counts those, as (radii, probes). The result is 0 where the difference is unclear.
        """
        differs, lines = codes[self.rows] != codes[self.probes, None], np.arange(len(self.probes))
        counted, place = (inside > 0) & (inside < differs.shape[1]), inside % differs.shape[1]
        copies = np.cumsum(differs, axis=1)[lines, place - 1] / np.maximum(place, 1) * counted
        strangers = differs[lines, place] * counted
        excess = strangers - copies
        anyone = counted @ (1 - np.bincount(codes)[codes[self.probes]] / len(codes))
        anyone = np.minimum(anyone, counted.sum(axis=1) / 2)  # many classes ask no more than two
        clear = (
            (excess.sum(axis=1) >= SIGMAS * np.linalg.norm(excess, axis=1))
            & (strangers.sum(axis=1) >= CLEARLY * copies.sum(axis=1))
            & (strangers.sum(axis=1) >= LEAST_SURPRISE * anyone)
        )
        return (excess - copies).sum(axis=1) * clear  # a stranger taken in counts double


@dataclass(frozen=True)
class Copies:
    """Rows within `radius` of each other."""

    distances: Distances
    radius: float
    evidence: float
    per_row: float  # the copies that a probed row has, on average
    are_exact: bool

    @classmethod
    def find(cls, rows: Rows, n_probes: int) -> "Copies | None":
        """Look around some of the rows."""
        frames = [rows.s] if rows.y is None else [rows.s, rows.y]
        labels = [_codes(column) for frame in frames for column in frame[:, :MOST_LABELS]]
        x = as_numbers(rows.X)
        metrics = [_euclidean, _coincidence] if x.shape[1] <= WIDEST_TABLE else [_euclidean]
        probes = _probes(x, n_probes)
        found = filter(None, (_search(metric, x, labels, probes) for metric in metrics))
        return max(found, key=lambda copies: copies.evidence, default=None)

    def leaders(self, n: int) -> Array:
        """Return for each of the n rows the index of the row that it is a copy of, or its own.

        Each joins the nearest of some leaders, so that no chain of pairs can join strangers.
        """
        leaders, nearest = np.arange(n), np.full(n, np.inf)
        for batch in np.array_split(np.random.default_rng(0).permutation(n), 1 + n // 64):
            candidates = batch[nearest[batch] > self.radius]
            for row, away in zip(candidates, self.distances(candidates), strict=True):
                if nearest[row] > self.radius:
                    close = np.flatnonzero(away <= self.radius)
                    joins = close[away[close] < nearest[close]]
                    leaders[joins], nearest[joins] = row, away[joins]
        return leaders


def _probes(x: Array, count: int) -> Array:
    """Random rows, and a third with an exact copy if some have one, so that a few are noticed."""
    rng = np.random.default_rng(0)
    _, first, sizes = np.unique(_prints(x), return_index=True, return_counts=True)
    repeated = rng.permutation(first[sizes > 1])[: count // 3]
    return np.union1d(repeated, rng.permutation(len(x))[: count - len(repeated)])


def _search(
    metric: Callable[[Array], Distances], x: Array, labels: Sequence[Array], probes: Array
) -> Copies | None:
    rng, count = np.random.default_rng(0), min(MOST_COPIES, len(x) // 20)
    if count < 2:
        return None
    distances = metric(x)
    near = Neighbours.of(distances, probes, count)
    radii = near.radii()
    inside = np.array([near.within(radius) for radius in radii])
    fellows = np.min([np.bincount(codes)[codes[probes]] for codes in labels], axis=0)
    cells = reduce(lambda a, b: np.unique(a * len(x) + b, return_inverse=True)[1], labels)
    largest = np.minimum(np.bincount(cells)[cells[probes]] // 2, len(x) // FEWEST_SETS)
    is_cluster = inside > np.maximum(near.within(0), largest)  # exact copies never are
    inside[is_cluster | (inside * FEWEST_SUBJECTS >= fellows)] = 0

    evidence = np.zeros(len(radii))
    for codes in labels:
        if (own := near.evidence(inside, codes)).any() and not _is_plain_to_see(codes, x):
            evidence += own
    if not evidence.any():
        return None
    shuffled = Neighbours.of(metric(rng.permuted(x, axis=0)), probes, count)
    evidence *= [near.within(r).sum() > 2 * shuffled.within(r).sum() for r in radii]
    if not evidence.any():
        return None
    # A wider radius that gains little has only taken in some strangers.
    best = np.argmax(evidence >= 0.95 * evidence.max())
    found = near.within(radii[best])
    are_exact = bool(near.within(0).sum() > 0.8 * found.sum())
    return Copies(distances, float(radii[best]), evidence[best], found.mean(), are_exact)


def _is_plain_to_see(codes: Array, x: Array) -> bool:
    """Whether one column gives the label away in a few steps, so that any equal rows share it."""
    ties = np.random.default_rng(0).random(len(x))
    steps = (np.count_nonzero(np.diff(codes[np.lexsort((ties, column))])) for column in x.T)
    return bool(min(steps) <= max(len(x) / (2 * MOST_COPIES), codes.max()))
