"""Fit, predict and transform on Dask frames and arrays.

Each pass over the data runs on the workers, and their summaries are added up in a tree. Samples
and folds are drawn from a row's position alone, so the result is that of a fit on one machine.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array, Data
from invarep.data.rows import Rows
from invarep.estimators.base import Encoder, Estimator, fit_source, fitter_of, model_of
from invarep.fitting.fitter import Fitter
from invarep.models.eraser import Erasure

try:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    from dask.base import is_dask_collection
    from dask.delayed import delayed

    from invarep.distributed.cluster import Partitions
    from invarep.distributed.pairing import paired
except ImportError as error:
    raise ImportError(
        'invarep.distributed needs Dask. In a clone of invarep, run: pip install ".[dask]"'
    ) from error

__all__ = ["fit", "predict", "transform"]

E = TypeVar("E", bound=Estimator[Any])


def fit(
    estimator: E,
    X: Data,
    y: Data = None,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    subjects: Data = None,
) -> E:
    """Fit one of invarep's estimators on the current Dask client or scheduler, and return it.

    Parameters
    ----------
    estimator : estimator
    X : Dask frame or array
    y, sensitive_features, sample_weight, subjects : Dask series, frames or arrays, or in memory
        Dask series and frames must be partitioned alike, as columns of one frame are. After a
        shuffle or a merge, all must be columns of its result, which is then kept in memory.
    """
    _check(estimator, isinstance(estimator, Estimator), X, "one of invarep's estimators")
    given = {
        "X": X,
        "y": y,
        "sensitive_features": sensitive_features,
        "sample_weight": sample_weight,
        "subjects": subjects,
    }
    read = delayed(partial(_rows, fitter_of(estimator)))
    parts, lengths = paired({name: data for name, data in given.items() if data is not None})
    return fit_source(estimator, Partitions.numbered(list(map(read, parts)), lengths))


def predict(estimator: Any, X: Data) -> Any:
    """Return lazy predictions: a Dask series for a Dask frame, or an array for an array."""
    predicts = isinstance(estimator, Estimator) and not isinstance(estimator, Encoder)
    _check(estimator, predicts, X, "one of invarep's classifiers or regressors")
    predict = model_of(estimator).apply
    dtype = getattr(estimator, "classes_", np.empty(0)).dtype
    if isinstance(X, da.Array):
        return X.rechunk({1: -1}).map_blocks(predict, drop_axis=1, meta=np.empty(0, dtype))
    meta = pd.Series(np.empty(0, dtype), name="prediction")
    return _in_use(X, estimator).map_partitions(partial(_labelled, predict, meta), meta=meta)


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
    return X.map_partitions(partial(_labelled, model.apply, meta), meta=meta)


def _erased(model: Erasure, X: Data, s: Data, meta: Any) -> Any:
    def erase(pieces: dict[str, Data]) -> Any:
        X, s = pieces["X"], pieces["sensitive_features"]
        values = model(model.read(X), Rows.of(X, None, s).s)
        return pd.DataFrame(values, X.index, meta.columns) if hasattr(X, "index") else values

    parts, lengths = paired({"X": X, "sensitive_features": s})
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


def _rows(fitter: Fitter[Any], pieces: dict[str, Data]) -> Rows:
    X, y, s, weights = map(pieces.get, ("X", "y", "sensitive_features", "sample_weight"))
    return fitter.rows(X, y, s, weights, subjects=pieces.get("subjects"))


def _in_use(X: Data, estimator: Any) -> Data:
    """Keep the model's columns, so that Dask reads no others."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    return X[names] if names and set(names) <= set(X.columns) else X


def _labelled(apply: Callable[[Data], Array], meta: Any, frame: Any) -> Any:
    values = apply(frame)
    if meta.ndim == 1:
        return pd.Series(values, frame.index, name=meta.name)
    return pd.DataFrame(values, frame.index, meta.columns)
