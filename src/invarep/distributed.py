"""Fit, predict and transform on Dask frames and arrays.

Each pass over the data runs on the workers, and their summaries are added up in a tree. Samples
and folds are drawn from a row's position alone, so the result is that of a fit on one machine.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, islice, pairwise
from operator import add
from typing import Any, Self, TypeVar

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array, Data
from invarep.data.rows import Batches, Rows, S, Source, no_rows_error
from invarep.estimators.base import Encoder, Estimator, fit_source, fitter_of, model_of
from invarep.estimators.fair_classifier import FairClassifier
from invarep.estimators.fair_regressor import FairRegressor

try:
    import dask.array as da
    import pandas as pd
    from dask.base import compute, is_dask_collection
    from dask.delayed import Delayed, delayed
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError(
        'invarep.distributed needs Dask. In a clone of invarep, run: pip install ".[dask]"'
    ) from error

__all__ = ["fit", "predict", "transform"]

FAN_IN = 4
"""Summaries added in one task. Each may hold several width-by-width matrices."""

E = TypeVar("E", bound=Estimator[Any])
T = TypeVar("T")


def fit(
    estimator: E, X: Data, y: Data = None, *, sensitive_features: Data, sample_weight: Data = None
) -> E:
    """Fit any of the four estimators on the current Dask client, and return it.

    Parameters
    ----------
    estimator : KernelEncoder, InvariantEncoder, FairClassifier or FairRegressor
    X : Dask frame or array
    y, sensitive_features, sample_weight : Dask series, frames or arrays, or in-memory ones
        Dask series and frames must be partitioned like X, as columns of one frame are.
    """
    _check(estimator, Estimator, X, "one of invarep's estimators")
    features = _partitions(X)
    lengths = compute(*map(delayed(len), features))
    others = [_partitions_like(data, lengths) for data in (y, sensitive_features, sample_weight)]
    read = delayed(fitter_of(estimator).rows)
    parts = [
        read(*pieces) for length, *pieces in zip(lengths, features, *others, strict=True) if length
    ]
    source = Partitions.numbered(parts, [length for length in lengths if length])
    return fit_source(estimator, source)


def predict(estimator: Any, X: Data) -> Any:
    """Return lazy predictions: a Dask series for a Dask frame, or an array for an array."""
    _check(estimator, (FairClassifier, FairRegressor), X, "a FairClassifier or a FairRegressor")
    predict = model_of(estimator).apply
    dtype = getattr(estimator, "classes_", np.empty(0)).dtype
    if isinstance(X, da.Array):
        return X.rechunk({1: -1}).map_blocks(predict, drop_axis=1, meta=np.empty(0, dtype))
    meta = pd.Series(np.empty(0, dtype), name="prediction")
    return X.map_partitions(partial(_labelled, predict, meta), meta=meta)


def transform(estimator: Any, X: Data) -> Any:
    """Return z lazily: a Dask frame with the columns z0, z1, ... or, for an array, an array."""
    _check(estimator, Encoder, X, "a KernelEncoder or an InvariantEncoder")
    names = estimator.get_feature_names_out()
    encode = model_of(estimator).apply
    if isinstance(X, da.Array):
        chunks = X.chunks[0], (len(names),)
        return X.rechunk({1: -1}).map_blocks(encode, chunks=chunks, meta=np.empty((0, 0)))
    meta = pd.DataFrame(np.empty((0, len(names))), columns=names)
    return X.map_partitions(partial(_labelled, encode, meta), meta=meta)


@dataclass(frozen=True)
class Partitions(Source):
    """Rows that the workers load anew on each pass, so that a lost worker loses nothing."""

    parts: tuple[Delayed, ...]

    @classmethod
    def of(cls, loaders: Iterable[Callable[[], Rows]]) -> Self:
        parts = [delayed(load)() for load in loaders]
        return cls.numbered(parts, compute(*map(delayed(len), parts)))

    @classmethod
    def numbered(cls, parts: Sequence[Delayed], lengths: Sequence[int]) -> Self:
        starts = accumulate(lengths, initial=0)
        return cls(tuple(map(delayed(_numbered), parts, starts)))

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


def map_in_order(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Yield `function(item)` from the workers, running only a few items ahead."""
    client = get_client()
    futures = (client.submit(function, item, pure=False) for item in items)
    ahead = list(islice(futures, 2 * max(sum(client.nthreads().values()), 1)))
    while ahead:
        ahead.extend(islice(futures, 1))
        yield ahead.pop(0).result()


def _check(estimator: Any, kind: type | tuple[type, ...], X: Data, wanted: str) -> None:
    if not isinstance(estimator, kind):
        raise InputError(f"The estimator is a {type(estimator).__name__}. Pass {wanted}.")
    if not is_dask_collection(X) or X.ndim != 2:
        raise InputError(
            "X is not a two-dimensional Dask frame or array. For rows in memory, call the "
            "estimator's own method."
        )


def _partitions(data: Data) -> list[Delayed]:
    if isinstance(data, da.Array):
        return list((data.rechunk({1: -1}) if data.ndim == 2 else data).to_delayed().ravel())
    return data.to_delayed()


def _partitions_like(data: Data, lengths: Sequence[int]) -> Sequence[Any]:
    if data is None:
        return [None] * len(lengths)
    in_memory = not is_dask_collection(data)
    if in_memory or (isinstance(data, da.Array) and not np.isnan(data.shape[0])):
        if len(data) != sum(lengths):
            raise InputError(
                f"The numbers of rows differ: X has {sum(lengths):,}, and another argument "
                f"{len(data):,}. Pass one value for each row."
            )
        if in_memory:
            rows: Data = getattr(data, "iloc", data)
            bounds = pairwise(accumulate(lengths, initial=0))
            return [delayed(rows[start:stop], traverse=False) for start, stop in bounds]
        data = data.rechunk({0: tuple(lengths)})
    if len(parts := _partitions(data)) != len(lengths):
        raise InputError(
            f"X has {len(lengths)} partitions, and another argument {len(parts)}. Take both from "
            "one Dask frame, or repartition them alike."
        )
    return parts


def _numbered(rows: Rows, start: int) -> Rows:
    return replace(rows, positions=range(start, start + len(rows)))


def _summarise(summarise: Callable[[Rows], S], rows: Rows) -> S | None:
    return Batches(rows.batches).reduce(summarise) if len(rows) else None


def _add(*summaries: S | None) -> S | None:
    present = [summary for summary in summaries if summary is not None]
    return reduce(add, present) if present else None


def _labelled(apply: Callable[[Data], Array], meta: Any, frame: Any) -> Any:
    values = apply(frame)
    if meta.ndim == 1:
        return pd.Series(values, frame.index, name=meta.name)
    return pd.DataFrame(values, frame.index, meta.columns)
