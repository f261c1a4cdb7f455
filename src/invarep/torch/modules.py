"""A fitted model as a layer. Its arrays become buffers, and its own formulas run on them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from invarep._errors import InputError, listing
from invarep._typing import Array
from invarep.estimators.base import Encoder, model_of
from invarep.kernel.arrays import with_arrays
from invarep.kernel.features import Landmarks
from invarep.models.encoders import KernelEncoding, Refined
from invarep.models.eraser import Erasure
from invarep.torch.losses import at_least_single, without_autocast


def as_module(fitted: Encoder[Any]) -> torch.nn.Module:
    """Return a fitted encoder or eraser of numeric columns as a module that computes `transform`.

    The module maps (..., n_features_in_) to (..., n_components_), on the device and in the float
    type of its input. It has no parameters to train, and gradients pass through it. Its numbers are
    buffers that follow `.to(device)`, but that no change of float type rounds.

    An eraser's module also takes `groups`, of shape (...): each row's place in `module.groups`.

    Examples
    --------
    >>> from invarep import ConceptEraser
    >>> site = torch.arange(600) % 2
    >>> X = torch.randn(600, 4) + 8 * site[:, None]
    >>> erase = as_module(ConceptEraser().fit(X, sensitive_features=site))
    >>> erase(X.reshape(20, 30, 4)).shape
    torch.Size([20, 30, 4])
    """
    if not isinstance(fitted, Encoder):
        raise InputError(
            f"A {type(fitted).__name__} cannot be made a module. Pass a fitted KernelEncoder, "
            "InvariantEncoder or ConceptEraser."
        )
    model = model_of(fitted)
    if others := model.schema.not_numeric:
        raise InputError(
            f"A module takes numbers, and the columns {listing(others)} hold categories or dates. "
            "Turn them into numbers, and fit again."
        )
    return EraserModule(model) if isinstance(model, Erasure) else EncoderModule(model)


class FittedModule(torch.nn.Module):
    def __init__(self, parts: Any, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        numbers = count()

        def register(array: Array) -> Array:
            # An empty array has strides of 0, with which an exported file does not load.
            buffer = torch.from_numpy(array.copy()).clone(memory_format=torch.contiguous_format)
            self.register_buffer(f"array{next(numbers)}", buffer)
            return array.ravel()[:0].copy()

        self.outline = with_arrays(parts, register)  # with empty arrays in the buffers' places

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def _rows(self, x: Tensor, dtype: torch.dtype) -> tuple[Any, Any]:
        """Return x as a matrix, and the fitted parts as tensors of the same kind."""
        if x.shape[-1:] != (self.in_features,) or not x.is_floating_point():
            raise InputError(
                f"The input is {x.dtype} of shape {tuple(x.shape)}. Pass floats of shape "
                f"(..., {self.in_features}), with the columns that were used in fit."
            )
        buffers = iter(self.buffers())

        def fill(_: Array) -> Tensor:
            buffer = next(buffers)
            return buffer.to(x.device, dtype if buffer.is_floating_point() else None)

        return x.reshape(-1, self.in_features).to(dtype), with_arrays(self.outline, fill)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` on a network would spoil the fit, so only the move to a device is followed."""

        def unrounded(buffer: Tensor) -> Tensor:
            single = fn(buffer.new_empty(0, dtype=torch.float32))
            if single.is_mps and buffer.is_floating_point():  # it has no float64
                return buffer.float().to(single.device)
            return buffer.to(single.device)

        return super()._apply(unrounded, recurse)


class EncoderModule(FittedModule):
    def __init__(self, model: KernelEncoding) -> None:
        own = model.projection
        parts = model.schema.scaling, own.features, own.coefficients, own.mean @ own.coefficients
        super().__init__(parts, len(model.schema.names), own.width)
        self.spacing = model.spacing if isinstance(model, Refined) else 0.0
        self.exact = isinstance(own.features, Landmarks)  # its large terms cancel

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.float64 if self.exact and not x.is_mps else at_least_single(x)
        rows, (scaling, features, coefficients, offset) = self._rows(x, dtype)
        with without_autocast(x):
            z = features.project(scaling.on_tensor(rows), coefficients, dtype) - offset
        if self.spacing:  # the gradient passes as if z were not rounded
            z = torch.round(z.detach() / self.spacing) * self.spacing + (z - z.detach())
        return z.to(x.dtype).reshape(*x.shape[:-1], self.out_features)


class EraserModule(FittedModule):
    def __init__(self, model: Erasure) -> None:
        width = len(model.schema.names)
        parts = replace(model, schema=replace(model.schema, ranges=None), groups=None)
        super().__init__(parts, width, width)
        self.groups = list(model.groups.names) if model.groups else []

    def forward(self, x: Tensor, groups: Tensor | None = None) -> Tensor:
        rows, model = self._rows(x, at_least_single(x))
        scaling, possible = model.schema.scaling, None
        if groups is not None and model.chain:
            if groups.shape != x.shape[:-1] or groups.is_floating_point():
                raise InputError(
                    f"groups is {groups.dtype} of shape {tuple(groups.shape)}. Pass integers of "
                    f"shape {tuple(x.shape[:-1])}: each row's place in the module's `groups`."
                )
            own = torch.nn.functional.one_hot(groups.reshape(-1).long(), len(self.groups))
            possible = own.bool().tile(model.chain.gaussian.n_cells // len(self.groups))
        with without_autocast(x):
            erased = model.erase(rows, (rows - scaling.centre) / scaling.scale, possible)
        return erased.to(x.dtype).reshape(x.shape)
