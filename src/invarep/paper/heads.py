"""The predictors that read the target from finished embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invarep._typing import Array
from invarep.paper.networks import (
    Stack,
    as_target,
    as_tensor,
    batches,
    constant_loss,
    loss,
    n_outputs,
)
from invarep.paper.protocol import Protocol
from invarep.paper.splits import Splits, standardized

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
