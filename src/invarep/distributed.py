"""Fit, predict and transform on Dask frames and arrays.

Each pass over the data runs on the workers, and their summaries are added up in a tree. Samples
and folds are drawn from a row's position alone, so the result is that of a fit on one machine.

Dask optimises each collection by itself. Two columns of one frame are then read in different
partitions, or shuffled twice, and a shuffle leaves rows in the order in which they happen to
arrive. So all frames and series are made one collection before Dask sees them.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, islice, pairwise
from operator import add
from typing import Any, Self, TypeVar

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array, Data, WeightType
from invarep.data.frames import check_aligned, is_reordered
from invarep.data.rows import Batches, Rows, S, Source, no_rows_error
from invarep.estimators.base import Encoder, Estimator, fit_source, fitter_of, model_of
from invarep.models.eraser import Erasure

try:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    from dask.base import compute, is_dask_collection, persist
    from dask.delayed import Delayed, delayed
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError(
        'invarep.distributed needs Dask. In a clone of invarep, run: pip install ".[dask]"'
    ) from error

__all__ = ["fit", "predict", "transform"]

FAN_IN = 4
"""Summaries added in one task. Each may hold several width-by-width matrices."""

_SHUFFLE = re.compile("diskshuffle|taskshuffle|shuffle.(transfer|p2p)|hash.?join")

T = TypeVar("T")
E = TypeVar("E", bound=Estimator[Any])


def fit(
    estimator: E,
    X: Data,
    y: Data = None,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    subjects: Data = None,
    weight_type: WeightType = "auto",
) -> E:
    """Fit one of invarep's estimators on the current Dask client or scheduler, and return it.

    Parameters
    ----------
    estimator : estimator
    X : Dask frame or array
    y, sensitive_features, sample_weight, subjects : Dask series, frames or arrays, or in memory
        Dask series and frames must be partitioned alike, as columns of one frame are. After a
        shuffle or a merge, all must be columns of its result, which is then kept in memory.
    weight_type : {"auto", "counts", "sampling"}
        As for the estimator's own `fit`.
    """
    _check(estimator, isinstance(estimator, Estimator), X, "one of invarep's estimators")
    given = {
        "X": X,
        "y": y,
        "sensitive_features": sensitive_features,
        "sample_weight": sample_weight,
        "subjects": subjects,
    }
    rows = partial(fitter_of(estimator).rows, weight_type=weight_type)
    parts, lengths = paired({name: data for name, data in given.items() if data is not None})
    return fit_source(estimator, Partitions.of(lambda pieces: rows(**pieces), parts, lengths))


def predict(estimator: Any, X: Data) -> Any:
    """Return lazy predictions: a Dask series for a Dask frame, or an array for an array."""
    predicts = isinstance(estimator, Estimator) and not isinstance(estimator, Encoder)
    _check(estimator, predicts, X, "one of invarep's classifiers or regressors")
    predict = model_of(estimator).apply
    dtype = getattr(estimator, "classes_", np.empty(0)).dtype
    if isinstance(X, da.Array):
        return X.rechunk({1: -1}).map_blocks(predict, drop_axis=1, meta=np.empty(0, dtype))
    meta = pd.Series(np.empty(0, dtype), name="prediction")
    return _in_use(X, estimator).map_partitions(lambda X: _like(meta, X, predict(X)), meta=meta)


def transform(estimator: Any, X: Data, *, sensitive_features: Data = None) -> Any:
    """Return z lazily: a Dask frame with the encoder's output names or, for an array, an array.

    `sensitive_features` is for a `ConceptEraser`. It is paired with X as in `fit`, which reads
    both once for their lengths.
    """
    _check(estimator, isinstance(estimator, Encoder), X, "one of invarep's encoders, or an eraser")
    model = model_of(estimator)
    if isinstance(X, da.Array):
        meta = model.apply(np.empty((0, X.shape[1]), X.dtype))
    else:
        X = _in_use(X, estimator)
        empty = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in X.dtypes.items()})
        meta = pd.DataFrame(model.apply(empty), columns=model.output_names)
    if sensitive_features is not None:
        _check(estimator, isinstance(model, Erasure), X, "an eraser, or no sensitive_features")
        return _erased(model, X, sensitive_features, meta)
    if isinstance(X, da.Array):
        chunks = X.chunks[0], (meta.shape[1],)
        return X.rechunk({1: -1}).map_blocks(model.apply, chunks=chunks, meta=meta)
    return X.map_partitions(lambda X: _like(meta, X, model.apply(X)), meta=meta)


def _erased(model: Erasure, X: Data, s: Data, meta: Any) -> Any:
    def erase(pieces: dict[str, Data]) -> Any:
        X, s = pieces["X"], pieces["sensitive_features"]
        return _like(meta, X, model(model.read(X), Rows.of(X, None, s).s))

    parts, lengths = paired({"X": X, "sensitive_features": s})
    if not parts:
        return da.from_array(meta) if isinstance(X, da.Array) else dd.from_pandas(meta, 1)
    erased = list(map(delayed(erase), parts))
    if not isinstance(X, da.Array):
        return dd.from_delayed(erased, meta, verify_meta=False)
    blocks = zip(erased, lengths, strict=True)
    return da.concatenate([da.from_delayed(b, (n, meta.shape[1]), meta=meta) for b, n in blocks])


def _check(estimator: Any, is_suited: bool, X: Data, wanted: str) -> None:
    if not is_suited:
        raise InputError(f"The estimator is a {type(estimator).__name__}. Pass {wanted}.")
    if not is_dask_collection(X) or X.ndim != 2:
        raise InputError(
            "X is not a two-dimensional Dask frame or array. For rows in memory, call the "
            "estimator's own method."
        )


def _in_use(X: Data, estimator: Any) -> Data:
    """Keep the model's columns, so that Dask reads no others."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    return X[names] if names and set(names) <= set(X.columns) else X


def _like(meta: Any, X: Data, values: Array) -> Any:
    """Give the values of one partition the form of `meta`, and its own index."""
    if isinstance(meta, pd.Series):
        return pd.Series(values, X.index, name=meta.name)
    return pd.DataFrame(values, X.index, meta.columns) if hasattr(X, "index") else values


@dataclass(frozen=True)
class Partitions(Source):
    """Rows that the workers load anew on each pass, so that a lost worker loses nothing."""

    parts: tuple[Delayed, ...]

    @classmethod
    def of(cls, read: Callable[..., Rows], parts: Iterable[Any], lengths: Sequence[int]) -> Self:
        starts = accumulate(lengths, initial=0)
        return cls(tuple(map(delayed(partial(_numbered, read)), parts, starts, lengths)))

    def reduce(self, summarise: Callable[[Rows], S]) -> S:
        shared = delayed(partial(_summarise, summarise))
        level = [shared(part) for part in self.parts]
        while len(level) > 1:
            level = [delayed(_add)(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        if not level or (total := level[0].compute()) is None:
            raise no_rows_error()
        return total

    def where(self, select: Callable[[Rows], Rows]) -> Source:
        return Partitions(tuple(map(delayed(select), self.parts)))


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run what follows on the cluster whose scheduler is at `address`."""
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}. Check the address, which looks like "
            "tcp://host:8786, and that the scheduler is running."
        ) from error
    with client:
        yield


def map_in_order(function: Callable[..., T], jobs: Iterable[Sequence[Any]]) -> Iterator[T]:
    """Yield `function(*job)` from the workers, running only a few jobs ahead."""
    client = get_client()
    futures = (client.submit(function, *job, pure=False) for job in jobs)
    ahead = list(islice(futures, 2 * max(sum(client.nthreads().values()), 1)))
    while ahead:
        ahead.extend(islice(futures, 1))
        yield ahead.pop(0).result()


def _numbered(read: Callable[[T], Rows], part: T, start: int, length: int) -> Rows:
    if len(rows := read(part)) != length:
        raise InputError(
            f"A partition had {length:,} rows in one pass and {len(rows):,} in the next. Persist "
            "the frame, or wait until its files are complete."
        )
    return replace(rows, positions=range(start, start + length))


def _summarise(summarise: Callable[[Rows], S], rows: Rows) -> S | None:
    return Batches(rows.batches).reduce(summarise) if len(rows) else None


def _add(*summaries: S | None) -> S | None:
    present = [summary for summary in summaries if summary is not None]
    return reduce(add, present) if present else None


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
    if frames and any(hasattr(data, "iloc") for data in in_memory.values()):
        first, *rest = indexes = compute(*map(delayed(_index), together))
        if not any(shuffles):  # after one, `_joined` asks for more than equal indexes
            check_aligned(**{min(frames): first.append(rest).to_series()}, **in_memory)
        lengths: Sequence[int] = list(map(len, indexes))
    else:
        length = delayed(lambda pieces: len(_index(pieces)))
        lengths = compute(*map(length, together)) if frames else arrays["X"].chunks[0]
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
    names = tuple(frames)
    joint = dd.map_partitions(
        lambda *pieces: dict(zip(names, pieces, strict=True)),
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


def _index(pieces: Mapping[str, Data]) -> Data:
    return max(pieces.values(), key=len).index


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
