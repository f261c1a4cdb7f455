"""Many small networks trained as one, and the heads that read the target from an embedding.

A step's overhead is then paid once for all of them. Tensors are (members, columns, rows): with the
rows last, even a layer of four units is a long contiguous product, and a softmax over a few
classes vectorises.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invarep._typing import Array
from invarep.paper.protocol import Protocol, Splits, standardized

LEAK = 0.1
"""The slope below zero. The paper's layers of two and four units often die under a plain ReLU."""

CHUNK_ROWS = 512
"""Few enough rows that a layer's output stays in the cache."""

# PyTorch's defaults for AdamW, since the paper names no others.
BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.999), 1e-8, 1e-2


class Stack:
    """Perceptrons that share their layer sizes, each with its own weights and learning rate.

    A member starts, and so ends, as it would alone: its weights depend only on `seed` and its own
    number of inputs. One with fewer inputs than the widest reads columns padded with zeros.
    """

    def __init__(
        self,
        inputs: Sequence[int],
        layers: Sequence[int],
        rates: Sequence[float],
        seed: int,
        device: str,
    ) -> None:
        self.shapes = [(out, width) for width, out in pairwise([max(inputs), *layers])]
        members = [self._initial(width, seed) for width in inputs]
        self.weights = torch.stack(members).to(device).requires_grad_()  # (members, parameters)
        self.rates = torch.tensor(rates, device=device)[:, None]
        self.mean = torch.zeros_like(self.weights)
        self.square = torch.zeros_like(self.weights)
        self.steps = 0

    def _initial(self, inputs: int, seed: int) -> Tensor:
        """Draw one member's weights as `torch.nn.Linear` does."""
        generator = torch.Generator().manual_seed(seed)
        parts = []
        for layer, (out, width) in enumerate(self.shapes):
            used = width if layer else inputs
            drawn = (2 * torch.rand(out, used + 1, generator=generator) - 1) / used**0.5
            parts += [functional.pad(drawn[:, 1:], (0, width - used)).flatten(), drawn[:, 0]]
        return torch.cat(parts)

    def __call__(self, x: Tensor) -> Tensor:
        """Map (members or 1, inputs, rows) to (members, outputs, rows)."""
        sizes = [size for out, width in self.shapes for size in (out * width, out)]
        parts = self.weights.split(sizes, dim=1)
        x = x.expand(len(self.weights), -1, -1)
        for layer, shape in enumerate(self.shapes):
            if layer:
                x = functional.leaky_relu_(x, LEAK)
            matrix, bias = parts[2 * layer], parts[2 * layer + 1]
            x = torch.baddbmm(bias[:, :, None], matrix.unflatten(1, shape), x)
        return x

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        """Apply the networks to any number of rows, without gradients."""
        return torch.cat([self(chunk) for chunk in x.split(CHUNK_ROWS, dim=2)], dim=2)

    @torch.no_grad()
    def step(self, gradient: Tensor, damping: float = 1.0) -> None:
        """Take an AdamW step. PyTorch's own cannot give each row of a tensor its own rate."""
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETAS[0])
        self.square.lerp_(gradient.square(), 1 - BETAS[1])
        spread = self.square.div(1 - BETAS[1] ** self.steps).sqrt_().add_(EPSILON)
        move = self.mean.div(1 - BETAS[0] ** self.steps).div_(spread)
        move.add_(self.weights, alpha=WEIGHT_DECAY)
        self.weights.addcmul_(move, self.rates, value=-damping)

    def descend(self, losses: Tensor, damping: float = 1.0) -> None:
        """Move each member down its own loss."""
        self.step(torch.autograd.grad(losses.sum(), self.weights)[0], damping)

    def keep(self, members: Tensor) -> None:
        """Drop all other members, so that those which have finished cost nothing."""
        self.weights = self.weights.detach()[members].requires_grad_()
        self.rates, self.mean = self.rates[members], self.mean[members]
        self.square = self.square[members]


def loss(outputs: Tensor, target: Tensor) -> Tensor:
    """Return each member's squared error, or its cross-entropy if the target holds class codes."""
    if target.is_floating_point():
        return (outputs - target).square().mean(dim=(1, 2))
    chosen = outputs.log_softmax(dim=1).gather(1, target.expand(len(outputs), 1, -1))
    return -chosen.mean(dim=(1, 2))


def constant_loss(target: Tensor) -> float:
    """Return the loss of the best constant prediction."""
    if target.is_floating_point():
        return float(target.var(dim=2, correction=0).mean())
    return float(torch.special.entr(target.flatten().bincount() / target.numel()).sum())


def n_outputs(target: Tensor) -> int:
    return target.shape[1] if target.is_floating_point() else int(target.max()) + 1


def as_tensor(values: Array, device: str) -> Tensor:
    """Turn (rows,) class codes or (rows, columns) numbers into (1, columns, rows)."""
    dtype = np.int64 if values.ndim == 1 else np.float32
    return torch.from_numpy(np.array(np.atleast_2d(values.T), dtype, order="C"))[None].to(device)


def as_target(values: Array, train: Array, device: str) -> Tensor:
    """Keep class codes as they are, and standardise numbers by the training rows."""
    return as_tensor(values if values.ndim == 1 else standardized(values, train), device)


def batches(
    tensors: Sequence[Tensor], size: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, ...]]:
    """Yield one epoch of shuffled batches, of equal size to within a row."""
    rows = tensors[0].shape[-1]
    order = torch.randperm(rows, generator=generator).to(tensors[0].device)
    count = max(1, round(rows / size))
    shuffled = [tensor.gather(2, order.expand_as(tensor)) for tensor in tensors]
    return zip(*(tensor.tensor_split(count, dim=2) for tensor in shuffled), strict=True)


MIN_GAIN = 5e-4
"""A fall in validation loss below this share of the best constant's would not show on a figure."""


@dataclass(frozen=True)
class Head:
    """A trained head, at its best epoch on the validation rows."""

    loss: float  # on the validation rows, as a share of the best constant's
    predictions: Array  # for the test rows: class codes, or values in the units of y


def fit_heads(
    embeddings: Sequence[Sequence[Array]],
    rates: Sequence[float],
    splits: Splits,
    protocol: Protocol,
) -> list[Head]:
    """Train a head on each embedding: its training, validation and test rows, in that order."""
    y = splits.train.y
    train_z, validation_z, test_z = (_stacked(embeddings, i, protocol.device) for i in range(3))
    train_y, validation_y = (
        as_target(part, y, protocol.device) for part in (y, splits.validation.y)
    )
    widths = [train.shape[1] for train, _, _ in embeddings]
    heads = Stack(widths, (*protocol.head, n_outputs(train_y)), rates, splits.seed, protocol.device)
    train, validation = (train_z, train_y), (validation_z, validation_y)
    # A head that reads y perfectly has subnormal gradients, on which a CPU is five times slower.
    torch.set_flush_denormal(True)
    try:
        losses = _train(heads, train, validation, splits.seed, protocol)
    finally:
        torch.set_flush_denormal(False)
    return list(map(Head, losses.tolist(), _predict(heads, test_z, y)))


def _train(
    heads: Stack,
    train: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
    seed: int,
    protocol: Protocol,
) -> Tensor:
    """Leave each head at its best epoch, and return the validation losses as `Head` has them."""
    unit = constant_loss(train[1])
    generator = torch.Generator().manual_seed(seed)
    best = heads.weights.detach().clone()
    running = torch.arange(len(best), device=best.device)
    lowest = torch.full((len(best),), torch.inf, device=best.device)
    best_epoch = torch.zeros_like(running)
    for epoch in range(1, protocol.epochs + 1):
        for z, y in batches((train[0][running], train[1]), protocol.batch_size, generator):
            heads.descend(loss(heads(z), y))
        losses = loss(heads.outputs(validation[0][running]), validation[1]) / unit
        better = losses < lowest[running] - MIN_GAIN
        improved = running[better]
        best[improved], lowest[improved] = heads.weights.detach()[better], losses[better]
        best_epoch[improved] = epoch
        hopeful = epoch - best_epoch[running] < (protocol.patience or protocol.epochs)
        if not hopeful.any():
            break
        running = running[hopeful]
        heads.keep(hopeful)
    heads.weights = best
    return lowest


def _predict(heads: Stack, z: Tensor, train_y: Array) -> list[Array]:
    outputs = heads.outputs(z).mT.cpu().numpy()  # (members, rows, outputs)
    if train_y.ndim == 1:
        return list(outputs.argmax(axis=2))
    return list(outputs * train_y.std(axis=0) + train_y.mean(axis=0))


def _stacked(embeddings: Sequence[Sequence[Array]], part: int, device: str) -> Tensor:
    """Standardise one split of every embedding, and pad them to one width."""
    width = max(z[0].shape[1] for z in embeddings)
    padded = (
        np.pad(standardized(z[part], z[0]), ((0, 0), (0, width - z[0].shape[1])))
        for z in embeddings
    )
    return torch.cat([as_tensor(z, device) for z in padded])
