"""Fits from batches, fitted encoders and erasers as modules, and dependence as a loss."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from invarep._errors import InputError, listing
from invarep._typing import Data
from invarep.data.rows import BATCH_CELLS, Batches, Rows
from invarep.estimators.base import E, fit_source, fitter_of
from invarep.fit.path import Fitter

try:
    import torch

    from invarep.torch.losses import dep_loss, hsic_loss
    from invarep.torch.modules import as_module
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'invarep.torch needs PyTorch. Run pip install ".[torch]" in your clone of invarep.',
        name="torch",
    ) from error

__all__ = ["as_module", "dep_loss", "fit", "hsic_loss"]

ARGUMENTS = "X", "y", "sensitive_features", "sample_weight", "subjects", "weight_type"

JOINED_ROWS = 2**14
"""Each batch costs as much as a few hundred rows do, so small ones are joined up to this many."""


def fit(estimator: E, batches: Iterable[Mapping[str, Data]]) -> E:
    """Fit an estimator in flat memory, from batches such as a `DataLoader`'s, and return it.

    Parameters
    ----------
    estimator : any of invarep's estimators
    batches : iterable of mappings
        Each holds the arguments of `estimator.fit` by name. They are read two or three times, with
        gradients off, and must give the same rows each time, in any order.

    Examples
    --------
    >>> from invarep import ConceptEraser
    >>> site = torch.arange(2000) % 2
    >>> X = torch.randn(2000, 4) + site[:, None]
    >>> rows = torch.utils.data.StackDataset(X=X, sensitive_features=site)
    >>> fit(ConceptEraser(), torch.utils.data.DataLoader(rows, batch_size=100)).n_features_in_
    4
    """
    if isinstance(batches, Iterator):
        raise InputError(
            "The batches are an iterator, which can be read only once, and a fit reads them again. "
            "Pass a DataLoader, a list, or an object whose __iter__ starts afresh."
        )
    with torch.no_grad():
        return fit_source(estimator, Batches(partial(_joined, fitter_of(estimator), batches)))


def _joined(fitter: Fitter[Any], batches: Iterable[Mapping[str, Data]]) -> Iterator[Rows]:
    """Make one pass."""
    waiting: list[Rows] = []
    start, n_waiting, first = 0, 0, None
    for batch in batches:
        form = _form(batch)
        if form != (first := first or form):
            raise InputError(f"One batch has {first}, and a later one {form}. Make them alike.")
        rows = fitter.rows(**batch, start=start)
        waiting.append(rows)
        start, n_waiting = start + len(rows), n_waiting + len(rows)
        if n_waiting >= min(JOINED_ROWS, BATCH_CELLS // rows.X.shape[1]):
            yield Rows.concatenate(waiting)
            waiting, n_waiting = [], 0
    if waiting:
        yield Rows.concatenate(waiting)


def _form(batch: Any) -> str:
    """Check a batch, and describe what all must share."""
    if not (
        isinstance(batch, Mapping) and {"X", "sensitive_features"} <= set(batch) <= set(ARGUMENTS)
    ):
        found = (
            f"has the keys {listing(batch)}"
            if isinstance(batch, Mapping)
            else f"is a {type(batch).__name__}"
        )
        raise InputError(
            f"A batch {found}. Give a dict with the keys 'X' and 'sensitive_features', and any of "
            "'y', 'sample_weight', 'weight_type' and 'subjects'."
        )
    given = sorted(name for name, value in batch.items() if value is not None)
    return f"{listing(given)}, with rows of shape {tuple(np.shape(batch['X'])[1:])}"
