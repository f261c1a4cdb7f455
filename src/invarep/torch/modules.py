"""A fitted model as a layer. Its arrays become buffers, and its own formulas run on them."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from invarep._errors import InputError, listing
from invarep._typing import Array
from invarep.estimators.base import Encoder, model_of
from invarep.kernel.arrays import with_arrays
from invarep.kernel.features import Landmarks, Stacked
from invarep.models.encoders import KernelEncoding
from invarep.models.eraser import Erasure
from invarep.models.file import pack, unpack
from invarep.models.leakage import NOT_MEASURED
from invarep.torch.losses import at_least_single, without_autocast


def as_module(fitted: Encoder[Any]) -> torch.nn.Module:
    """Return a fitted encoder or eraser of numeric columns as a module that computes `transform`.

    The module maps (..., n_features_in_) to (..., n_components_), on the device and in the float
    type of its input. It has no parameters to train, and gradients pass through it. Its numbers are
    buffers that follow `.to`, but never below float32, and its `state_dict` holds the whole fit.
    Where z is a code, the gradient is that of the nearest linear map of the encoder's scores.

    An eraser's module also takes `groups`, of shape (...): each row's place in `module.groups`.

    Examples
    --------
    >>> from invarep import ConceptEraser
    >>> site = torch.arange(3000) % 2
    >>> X = torch.randn(3000, 4) + site[:, None]
    >>> erase = as_module(ConceptEraser().fit(X, sensitive_features=site))
    >>> erase(X.reshape(100, 30, 4)).shape
    torch.Size([100, 30, 4])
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
    """The arrays of some fitted parts are buffers, and the rest of them is the extra state."""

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

    @property
    def coarsest(self) -> torch.dtype:
        """The float type below which the buffers are never rounded."""
        return torch.float32

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def get_extra_state(self) -> Tensor:
        """JSON as a tensor of bytes, which every format for checkpoints can hold."""
        text = json.dumps([repr(self), pack(self.outline, "", {})])
        return torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        _, outline = json.loads(bytes(state.tolist()))
        self.outline = unpack(outline, defaultdict(lambda: np.empty(0)))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """Another fit may have other steps, so first make buffers of the shapes that it needs."""
        if (state := state_dict.get(f"{prefix}_extra_state")) is not None:
            if (kind := json.loads(bytes(state.tolist()))[0]) != repr(self):
                raise InputError(f"The state is that of {kind}. Load it into one, not {self!r}.")
            own, device = dict(self.named_buffers()), next(self.buffers()).device
            for name in own:
                delattr(self, name)
            for number in count():
                if (new := state_dict.get(f"{prefix}array{number}")) is None:
                    break
                old = own.get(f"array{number}")
                fits = old is not None and (old.shape, old.dtype) == (new.shape, new.dtype)
                self.register_buffer(
                    f"array{number}", old if fits else torch.empty_like(new, device=device)
                )
        super()._load_from_state_dict(state_dict, prefix, *rest)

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
        """`.half()` on a network would spoil the fit, so of that only the device is followed."""

        def unrounded(buffer: Tensor) -> Tensor:
            if not buffer.is_floating_point():
                return fn(buffer)
            wanted = fn(buffer.new_empty(0, dtype=torch.float32))
            if wanted.is_mps:  # it has no float64
                return buffer.to(wanted.device, torch.float32)
            moved = fn(buffer)
            is_coarse = moved.itemsize < min(self.coarsest.itemsize, buffer.itemsize)
            return buffer.to(moved.device) if is_coarse else moved

        return super()._apply(unrounded, recurse)


class EncoderModule(FittedModule):
    def __init__(self, model: KernelEncoding) -> None:
        own = model.projection
        coding = getattr(model, "codebook", None), getattr(model, "spacing", 0)
        parts = model.schema.scaling, own.features, own.coefficients, own.mean @ own.coefficients
        super().__init__((*parts, *coding), len(model.schema.names), model.width)

    @property
    def coarsest(self) -> torch.dtype:
        """The exact kernel's large terms cancel, and rounding could give a row another code."""
        _, features, *_, codebook, _ = self.outline
        kernel = features.parts[0] if isinstance(features, Stacked) else features
        return torch.float64 if codebook or isinstance(kernel, Landmarks) else torch.float32

    def forward(self, x: Tensor) -> Tensor:
        dtype = at_least_single(x) if x.is_mps else torch.promote_types(x.dtype, self.coarsest)
        rows, (scaling, features, coefficients, offset, codebook, spacing) = self._rows(x, dtype)
        with without_autocast(x):
            z = features.project(scaling.on_tensor(rows), coefficients, dtype) - offset
            if codebook:  # the gradient passes straight through, as if the coding were linear
                z = codebook(z.detach()) + (z - z.detach()) @ codebook.slopes
        if spacing:
            z = torch.round(z.detach() / spacing) * spacing + (z - z.detach())
        return z.to(x.dtype).reshape(*x.shape[:-1], self.out_features)


class EraserModule(FittedModule):
    def __init__(self, model: Erasure) -> None:
        width = len(model.schema.names)
        schema = replace(model.schema, names=(), kinds=(), ranges=None)
        super().__init__(replace(model, schema=schema, leakage=NOT_MEASURED), width, width)

    @property
    def groups(self) -> list[str]:
        return self.outline.groups.names if self.outline.groups else []

    def forward(self, x: Tensor, groups: Tensor | None = None) -> Tensor:
        rows, model = self._rows(x, at_least_single(x))
        scaling, codes = model.schema.scaling, None
        if groups is not None and model.groups:
            if groups.shape != x.shape[:-1] or groups.is_floating_point():
                raise InputError(
                    f"groups is {groups.dtype} of shape {tuple(groups.shape)}. Pass integers of "
                    f"shape {tuple(x.shape[:-1])}: each row's place in the module's `groups`."
                )
            # This refuses a code that is out of range, and unlike a branch it can be exported.
            places = torch.arange(len(model.groups.keys), device=x.device)
            codes = places.index_select(0, groups.reshape(-1).to(x.device, torch.long))
        with without_autocast(x):
            erased = model.erase(rows, (rows - scaling.centre) / scaling.scale, codes)
        return erased.to(x.dtype).reshape(x.shape)
