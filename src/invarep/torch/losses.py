"""`metrics.dep` and `metrics.hsic` of a batch, with a gradient."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from invarep._errors import Argument, InputError
from invarep._typing import Array, ColumnTypes, Data
from invarep.data.frames import as_frame, as_weights, check_lengths
from invarep.metrics.dependence import attribute_features
from invarep.metrics.variables import MixedColumns, complete_column


def at_least_single(x: torch.Tensor) -> torch.dtype:
    """Half precision is too coarse for a sum of waves or a small covariance."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def without_autocast(x: torch.Tensor) -> AbstractContextManager[object]:
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def dep_loss(
    z: Tensor,
    sensitive_features: Data,
    *,
    within: Data = None,
    sample_weight: Data = None,
    sensitive_type: ColumnTypes = "auto",
) -> Tensor:
    """Return the paper's dependence, the sum over columns j of |Cov(z_j, phi(s))|^2.

    It sees only the groups' means, and a network can lower it by shrinking z. Hold the scale of z,
    as `BatchNorm1d(affine=False)` does. A batch with one row or one group gives 0.

    Parameters
    ----------
    z : tensor of shape (n_rows, ...)
    sensitive_features : tensor or array-like of shape (n_rows,) or (n_rows, n_columns)
        Or a target, for a dependence to raise. It gets no gradient.
    within : tensor or array-like of shape (n_rows,), optional
        Class labels. Only the dependence within each class then counts, so the loss does not fight
        a task whose classes go with the attribute. It is the classes' own, averaged by their sizes.
    sample_weight : tensor or array-like of shape (n_rows,), optional
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
        Under "auto", floats are continuous and all else is categorical, in every batch alike.

    Returns
    -------
    Tensor
        A scalar: float64 if z is, and else float32.

    Examples
    --------
    >>> dep_loss(torch.tensor([-1.0, -1, 1, 1]), ["a", "a", "b", "b"]).round(decimals=4)
    tensor(1.)
    """
    return _over_classes(_dep, z, sensitive_features, within, sample_weight, sensitive_type)


def hsic_loss(
    z: Tensor,
    sensitive_features: Data,
    *,
    within: Data = None,
    sample_weight: Data = None,
    sensitive_type: ColumnTypes = "auto",
) -> Tensor:
    """Return the Hilbert-Schmidt independence criterion with a Gaussian kernel on z, from 0 to 1.

    It sees any dependence, and does not change with the scale of z. Where z is independent of s,
    its mean is 1 / (n_rows - 1) whatever z is, or about n_classes / n_rows with `within`, so it
    pushes z nowhere on average. It holds matrices of n_rows by n_rows. The parameters are those of
    `dep_loss`.

    Examples
    --------
    >>> bool(hsic_loss(torch.tensor([-1.0, 1, -9, 9]), ["a", "a", "b", "b"]) > 0.1)
    True
    """
    return _over_classes(_hsic, z, sensitive_features, within, sample_weight, sensitive_type)


def _dep(z: Tensor, shares: Tensor, phi: Tensor) -> Tensor:
    return (z.T @ (shares[:, None] * phi)).square().sum()


def _hsic(z: Tensor, shares: Tensor, phi: Tensor) -> Tensor:
    z = z / _nonzero(shares @ z.square().sum(1)).sqrt()
    squares, weighted = z.square().sum(1), shares[:, None] * phi
    kernel = torch.exp(z @ z.T - (squares[:, None] + squares) / 2)
    variance = shares @ (1 - kernel) @ shares
    return (weighted * ((kernel - 1) @ weighted)).sum() / _nonzero(variance)


def _over_classes(
    measure: Callable[[Tensor, Tensor, Tensor], Tensor],
    z: Tensor,
    sensitive_features: Data,
    within: Data,
    sample_weight: Data,
    sensitive_type: ColumnTypes,
) -> Tensor:
    """`measure` takes a class's z centred, its rows' shares, and phi(s) centred with variance 1."""
    if not (isinstance(z, Tensor) and z.is_floating_point() and z.ndim and z.numel()):
        raise InputError("z must be a tensor of floats with some rows, of shape (n_rows, ...).")
    s = as_frame(sensitive_features, "sensitive_features")
    check_lengths(z=z, sensitive_features=s, within=within)
    if sensitive_type == "auto":  # counting the distinct values would depend on the batch
        sensitive_type = ["continuous" if dtype.is_float() else "categorical" for dtype in s.dtypes]
    weights, classes = as_weights(sample_weight, len(z)), _classes(within, len(z))
    z = z.reshape(len(z), -1).to(at_least_single(z))
    loss = z[:0].sum()  # 0, with a gradient
    if len(z) == 1:
        return loss
    columns = MixedColumns.read(s, "sensitive_features", sensitive_type)
    for label in np.unique(classes[weights > 0]):
        rows = np.flatnonzero((classes == label) & (weights > 0))
        if columns[rows].is_constant():
            continue
        shares = weights[rows] / weights[rows].sum()
        phi = attribute_features(columns[rows], shares, np.random.default_rng(0))(slice(None))
        phi = phi - shares @ phi
        phi /= np.sqrt(shares @ np.sum(phi**2, axis=1))
        with without_autocast(z):
            own = z[torch.from_numpy(rows)] - z[rows[0]]  # so that a constant column is exactly 0
            own = own - z.new_tensor(shares) @ own
            value = measure(own, z.new_tensor(shares), z.new_tensor(phi))
        loss = loss + value * (weights[rows].sum() / weights.sum())
    return loss


def _classes(within: Data, n_rows: int) -> Array:
    if within is None:
        return np.zeros(n_rows, np.intp)
    column = complete_column(within, "within")
    if column.dtype.is_float() and (column != column.round()).any():
        raise InputError(
            Argument("within"), " holds fractions. Pass class labels, or cut the numbers into bins."
        )
    return column.rank("dense").to_numpy()


def _nonzero(variance: Tensor) -> Tensor:
    return torch.where(variance == 0, 1, variance)
