"""`metrics.dep` and `metrics.hsic` of a batch, with a gradient."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from invarep._errors import InputError
from invarep._typing import ColumnTypes, Data
from invarep.data.frames import as_frame, as_weights, check_lengths
from invarep.metrics.dependence import kernel_features
from invarep.metrics.variables import MixedColumns


def at_least_single(x: torch.Tensor) -> torch.dtype:
    """Half precision is too coarse for a sum of waves or a small covariance."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def without_autocast(x: torch.Tensor) -> AbstractContextManager[object]:
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def dep_loss(
    z: Tensor,
    sensitive_features: Data,
    *,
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
    z, shares, phi = _read(z, sensitive_features, sample_weight, sensitive_type)
    with without_autocast(z):
        return (z.T @ (shares[:, None] * phi)).square().sum()


def hsic_loss(
    z: Tensor,
    sensitive_features: Data,
    *,
    sample_weight: Data = None,
    sensitive_type: ColumnTypes = "auto",
) -> Tensor:
    """Return the Hilbert-Schmidt independence criterion with a Gaussian kernel on z, from 0 to 1.

    It sees any dependence, and does not change with the scale of z. Where z is independent of s,
    its mean is 1 / (n_rows - 1) whatever z is, so it pushes z nowhere on average. It holds matrices
    of n_rows by n_rows. The parameters are those of `dep_loss`.

    Examples
    --------
    >>> bool(hsic_loss(torch.tensor([-1.0, 1, -9, 9]), ["a", "a", "b", "b"]) > 0.1)
    True
    """
    z, shares, phi = _read(z, sensitive_features, sample_weight, sensitive_type)
    with without_autocast(z):
        z = z / _nonzero(shares @ z.square().sum(1)).sqrt()
        squares, weighted = z.square().sum(1), shares[:, None] * phi
        kernel = torch.exp(z @ z.T - (squares[:, None] + squares) / 2)
        variance = shares @ (1 - kernel) @ shares
        return (weighted * ((kernel - 1) @ weighted)).sum() / _nonzero(variance)


def _read(
    z: Tensor, sensitive_features: Data, sample_weight: Data, sensitive_type: ColumnTypes
) -> tuple[Tensor, Tensor, Tensor]:
    """Return z centred, each row's share of the weight, and phi(s) centred with variance 1."""
    if not (isinstance(z, Tensor) and z.is_floating_point() and z.ndim and z.numel()):
        raise InputError("z must be a tensor of floats with some rows, of shape (n_rows, ...).")
    s = as_frame(sensitive_features, "sensitive_features")
    check_lengths(z=z, sensitive_features=s)
    if sensitive_type == "auto":  # counting the distinct values would depend on the batch
        sensitive_type = ["continuous" if dtype.is_float() else "categorical" for dtype in s.dtypes]
    weights = as_weights(sample_weight, len(z))
    shares, phi = weights / (weights.sum() or 1), np.zeros((len(z), 1))
    if len(z) > 1:
        columns = MixedColumns.read(s, "sensitive_features", sensitive_type)
        if shares.any() and not columns[shares > 0].is_constant():
            rng = np.random.default_rng(0)
            phi = kernel_features(columns.standardised(shares), shares, rng).of_rows(slice(None))
            phi = phi - shares @ phi
            phi /= np.sqrt(shares @ np.sum(phi**2, axis=1))
    z = z.reshape(len(z), -1).to(at_least_single(z))
    with without_autocast(z):
        z = z - z[0]  # so that a constant column is exactly 0
        return z - z.new_tensor(shares) @ z, z.new_tensor(shares), z.new_tensor(phi)


def _nonzero(variance: Tensor) -> Tensor:
    return torch.where(variance == 0, 1, variance)
