"""Half precision is too coarse for a sum of waves or a small covariance."""

from contextlib import AbstractContextManager, nullcontext

import torch


def at_least_single(x: torch.Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def without_autocast(x: torch.Tensor) -> AbstractContextManager[object]:
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
