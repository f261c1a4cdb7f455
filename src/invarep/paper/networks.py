"""The heads that read the target from an embedding, and the encoders that ARL and HSIC train.

Many small networks are trained as one, so that a step's overhead is paid once for all of them.
Tensors are (members, columns, rows): with the rows last, even a layer of four units is a long
contiguous product, and a softmax over a few classes vectorises.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from invarep._typing import Array
from invarep.paper.protocol import Protocol, Settings, Splits, label_features, standardized

LEAK = 0.1
"""The slope below zero. The paper's layers of two and four units often die under a plain ReLU."""

CHUNK_ROWS = 512
"""Few enough rows that a layer's output stays in the cache."""

MIN_GAIN = 5e-4
"""A fall in validation loss below this share of the best constant's would not show on a figure."""

N_WAVES = 64
"""Of the kernel on z. They are drawn anew for each batch, so on average the kernel is exact."""

N_LANDMARKS = 64
"""Of the kernel on a continuous s, as many as `KernelEncoder` takes."""

# PyTorch's defaults for AdamW, since the paper names no others.
BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.999), 1e-8, 1e-2

Penalty: TypeAlias = Callable[[Tensor, Tensor, float], Tensor]
"""What each member pays for revealing s, from a batch of z and of s, and the epoch's damping."""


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


def fit_heads(
    embeddings: Sequence[Sequence[Array]],
    rates: Sequence[float],
    splits: Splits,
    protocol: Protocol,
) -> tuple[list[float], list[Array]]:
    """Train a head on each embedding, and keep it at its best epoch on the validation rows.

    Return the losses there, as shares of the best constant's, and the predictions for the test
    rows: class codes, or values in the units of y.
    """
    y, device = splits.train.y, protocol.device
    train_z, validation_z, test_z = (_stacked(embeddings, part, device) for part in range(3))
    train_y, validation_y = as_target(y, y, device), as_target(splits.validation.y, y, device)
    widths = [train.shape[1] for train, _, _ in embeddings]
    heads = Stack(widths, (*protocol.head, n_outputs(train_y)), rates, splits.seed, device)

    unit, generator = constant_loss(train_y), torch.Generator().manual_seed(splits.seed)
    best = heads.weights.detach().clone()
    running = torch.arange(len(best), device=device)
    lowest = torch.full((len(best),), torch.inf, device=device)
    best_epoch = torch.zeros_like(running)
    # A head that reads y perfectly has subnormal gradients, on which a CPU is five times slower.
    torch.set_flush_denormal(True)
    try:
        for epoch in range(1, protocol.epochs + 1):
            for z, target in batches((train_z[running], train_y), protocol.batch_size, generator):
                heads.descend(loss(heads(z), target))
            losses = loss(heads.outputs(validation_z[running]), validation_y) / unit
            better = losses < lowest[running] - MIN_GAIN
            improved = running[better]
            best[improved], lowest[improved] = heads.weights.detach()[better], losses[better]
            best_epoch[improved] = epoch
            hopeful = epoch - best_epoch[running] < (protocol.patience or protocol.epochs)
            if not hopeful.any():
                break
            running = running[hopeful]
            heads.keep(hopeful)
    finally:
        torch.set_flush_denormal(False)

    heads.weights = best
    outputs = heads.outputs(test_z).mT.cpu().numpy()  # (members, rows, outputs)
    predicted = outputs.argmax(axis=2) if y.ndim == 1 else outputs * y.std(axis=0) + y.mean(axis=0)
    return lowest.tolist(), list(predicted)


def _stacked(embeddings: Sequence[Sequence[Array]], part: int, device: str) -> Tensor:
    """Standardise one split of every embedding, and pad them with zeros to one width."""
    columns = [as_tensor(standardized(z[part], z[0]), device)[0] for z in embeddings]
    return pad_sequence(columns, batch_first=True)


def fit_encoders(
    members: Sequence[Settings], splits: Splits, protocol: Protocol
) -> list[list[Array]]:
    """Train encoders that differ only in tau and in their rate, and return their embeddings.

    The encoder and the predictor descend (1 - tau) loss_y + tau penalty, with the loss as a share
    of the best constant's, so that tau weighs like with like. With "adversary_steps" the penalty
    is ARL's, and without them HSIC.
    """
    device = protocol.device
    x, y = as_tensor(splits.train.X, device), as_target(splits.train.y, splits.train.y, device)
    tau = torch.tensor([member["tau"] for member in members], device=device)
    rates, width = [member["game_rate"] for member in members], int(members[0]["width"])
    weight_y = (1 - tau) / constant_loss(y)

    def network(inputs: int, *layers: int, role: int) -> Stack:
        return Stack([inputs] * len(members), layers, rates, 3 * splits.seed + role, device)

    encoder = network(x.shape[1], *protocol.encoder, width, role=0)
    predictor = network(width, *protocol.head, n_outputs(y), role=1)
    if steps := int(members[0].get("adversary_steps", 0)):
        s = as_target(splits.train.sensitive, splits.train.sensitive, device)
        adversary = network(width, *protocol.head, n_outputs(s), role=2)
        penalty = adversarial(adversary, steps, constant_loss(s))
    else:
        features = label_features(splits.train.sensitive, most=N_LANDMARKS)
        s, penalty = as_tensor(features, device), hsic(features, splits.seed)

    generator = torch.Generator().manual_seed(splits.seed)
    for epoch in range(protocol.adversarial_epochs):
        # At a constant rate two players circle an equilibrium and never settle on it.
        damping = (1 + math.cos(math.pi * epoch / protocol.adversarial_epochs)) / 2
        for batch_x, batch_y, batch_s in batches((x, y, s), protocol.batch_size, generator):
            # Unless z is standardised, the encoder escapes its penalty by shifting and rescaling.
            z = functional.layer_norm(encoder(batch_x), batch_x.shape[-1:])
            value = weight_y * loss(predictor(z), batch_y) + tau * penalty(z, batch_s, damping)
            gradients = torch.autograd.grad(value.sum(), (encoder.weights, predictor.weights))
            encoder.step(gradients[0], damping)
            predictor.step(gradients[1], damping)

    outputs = [encoder.outputs(as_tensor(rows.X, device)).mT.cpu().numpy() for rows in splits]
    return [[standardized(part, z[0]) for part in z] for z in zip(*outputs, strict=True)]


def adversarial(adversary: Stack, steps: int, unit: float) -> Penalty:
    """The adversary learns to predict s from z. The encoder gains its loss, in this unit."""

    def penalty(z: Tensor, s: Tensor, damping: float) -> Tensor:
        for _ in range(steps):
            adversary.descend(loss(adversary(z.detach()), s), damping)
        return -loss(adversary(z), s) / unit

    return penalty


def hsic(features: Array, seed: int) -> Penalty:
    """HSIC with Gaussian kernels, as a share of that of s with itself. `features` are of s."""
    unit = float(((features.T @ features / len(features)) ** 2).sum())
    generator = torch.Generator().manual_seed(seed)

    def penalty(z: Tensor, s: Tensor, damping: float) -> Tensor:
        _, width, n_rows = z.shape
        # Against a bandwidth set by the variance, the encoder hides its rows behind a few outliers.
        z = z / (z.diff(dim=2).abs() + 1e-6).sqrt().mean(dim=2, keepdim=True).square()
        frequencies = torch.randn(N_WAVES, width, generator=generator) / math.sqrt(width)
        phases = 2 * math.pi * torch.rand(N_WAVES, 1, generator=generator)
        waves = torch.cos(frequencies.to(z) @ z + phases.to(z))
        covariances = waves @ (s[0] - s[0].mean(dim=1, keepdim=True)).T / n_rows
        return 2 / N_WAVES * covariances.square().sum(dim=(1, 2)) / unit

    return penalty
