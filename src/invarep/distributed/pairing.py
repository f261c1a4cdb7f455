"""Cutting the arguments of a fit into partitions whose rows belong together.

Dask optimises each collection by itself. Two columns of one frame are then read in different
partitions, or shuffled twice, and a shuffle leaves rows in the order in which they happen to
arrive. So all frames and series are made one collection before Dask sees them.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.base import compute, is_dask_collection, persist
from dask.delayed import Delayed, delayed

from invarep._errors import InputError
from invarep._typing import Data
from invarep.data.frames import is_reordered

_SHUFFLE = re.compile("diskshuffle|taskshuffle|shuffle.(transfer|p2p)|hash.?join")


def paired(arguments: Mapping[str, Data]) -> tuple[list[Delayed], list[int]]:
    """Return each partition that has rows, as a lazy dict of the arguments, and its length."""
    shuffles = {_shuffles(data) for data in arguments.values()}
    frames = {k: v for k, v in arguments.items() if isinstance(v, dd.DataFrame | dd.Series)}
    arrays = {k: v for k, v in arguments.items() if isinstance(v, da.Array)}
    in_memory = {k: v for k, v in arguments.items() if not is_dask_collection(v)}
    together = _together(frames)
    if any(shuffles):  # each pass would see other rows at each position, or in a sample
        together, arrays = persist(together, arrays)
    arrays = {name: _sized(array) for name, array in arrays.items()}
    lengths = compute(*map(delayed(_length), together)) if frames else arrays["X"].chunks[0]
    others = {name: _cut(data, name, lengths) for name, data in (arrays | in_memory).items()}
    join = delayed(partial(_joined, by_label=len(shuffles) > 1))
    parts = [
        join(together[i] if frames else {}, {name: others[name][i] for name in others})
        for i, length in enumerate(lengths)
        if length
    ]
    if any(shuffles):  # from here on, the pieces of a part are kept, or lost and made again, as one
        parts = list(persist(*parts))
    return parts, [length for length in lengths if length]


def _shuffles(data: Data) -> frozenset[str]:
    """Name the tasks of a collection's shuffles and merges."""
    graph = data.__dask_graph__() if is_dask_collection(data) else ()
    names = {key[0] for key in graph if isinstance(key, tuple)}
    return frozenset(filter(_SHUFFLE.search, map(str, names)))


def _together(frames: Mapping[str, Data]) -> list[Delayed]:
    if not frames:
        return []
    if len({frame.npartitions for frame in frames.values()}) > 1:
        counts = ", ".join(f"{name} has {frame.npartitions}" for name, frame in frames.items())
        raise InputError(
            f"The numbers of partitions differ: {counts}. Take all from one Dask frame, or "
            "repartition them alike."
        )
    joint = dd.map_partitions(
        partial(_named, tuple(frames)),
        *frames.values(),
        meta=(None, object),
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
    )
    # This drops unused columns. Further optimising would merge partitions in some branches only.
    lean = joint.simplify()
    is_split = len(_shuffles(lean)) > len(_shuffles(joint))
    return (joint if is_split else lean).to_delayed(optimize_graph=False)


def _sized(array: Data) -> Data:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _cut(data: Data, name: str, lengths: Sequence[int]) -> list[Delayed]:
    if len(data) != sum(lengths):
        raise InputError(
            f"The numbers of rows differ: {name} has {len(data):,}, and another argument "
            f"{sum(lengths):,}. Pass one value for each row."
        )
    if isinstance(data, da.Array):
        return list(data.rechunk((tuple(lengths), *data.shape[1:])).to_delayed().ravel())
    rows: Data = getattr(data, "iloc", data)
    bounds = pairwise(accumulate(lengths, initial=0))
    return [delayed(rows[start:stop], traverse=False) for start, stop in bounds]


def _named(names: Sequence[str], *pieces: Data) -> dict[str, Data]:
    return dict(zip(names, pieces, strict=True))


def _length(pieces: Mapping[str, Data]) -> int:
    return max(map(len, pieces.values()))


def _joined(some: dict[str, Data], others: dict[str, Data], *, by_label: bool) -> dict[str, Data]:
    """Pieces that were shuffled apart, `by_label`, need an index that shows that they match."""
    pieces = some | others
    indexes: list[Any] = [piece.index for piece in pieces.values() if hasattr(piece, "iloc")]
    if by_label:
        match = len(indexes) == len(pieces) and all(
            index.name is not None and index.is_unique and index.equals(indexes[0])
            for index in indexes
        )
    else:
        match = not any(is_reordered(indexes[0], index) for index in indexes[1:])
    if not match:
        raise InputError(
            f"The rows of {', '.join(pieces)} may not be in one order, as after a shuffle or a "
            "merge. Put them all in one Dask frame before that step, and pass its columns."
        )
    return pieces
