"""The baselines that train a network as the encoder: against an adversary (ARL), or on HSIC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from invarep.paper.evaluation import Embedding, score, try_out
from invarep.paper.networks import (
    Stack,
    as_target,
    as_tensor,
    batches,
    constant_loss,
    loss,
    n_outputs,
)
from invarep.paper.points import ADVERSARIAL, HSIC, Method, Point
from invarep.paper.protocol import (
    Candidate,
    Protocol,
    Search,
    Settings,
    Splits,
    Stage,
    label_features,
    search,
    standardized,
)

N_WAVES = 64
"""Of the kernel on z. They are drawn anew for each batch, so on average the kernel is exact."""

N_LANDMARKS = 64
"""Of the kernel on a continuous s, as many as `KernelEncoder` takes."""

EPSILON = 1e-6


class Adversary:
    """Learns to predict s from z. The encoder gains its loss, as a share of the best constant's."""

    def __init__(
        self, splits: Splits, protocol: Protocol, shape: Settings, rates: Sequence[float]
    ) -> None:
        self.s = as_target(splits.train.sensitive, splits.train.sensitive, protocol.device)
        self.unit, self.steps = constant_loss(self.s), int(shape["adversary_steps"])
        inputs, layers = [int(shape["width"])] * len(rates), (*protocol.head, n_outputs(self.s))
        self.network = Stack(inputs, layers, rates, 3 * splits.seed + 2, protocol.device)

    def __call__(self, z: Tensor, s: Tensor, damping: float) -> Tensor:
        for _ in range(self.steps):
            self.network.descend(loss(self.network(z.detach()), s), damping)
        return -loss(self.network(z), s) / self.unit


class HsicPenalty:
    """HSIC with Gaussian kernels, as a share of that of s with itself."""

    def __init__(
        self, splits: Splits, protocol: Protocol, shape: Settings, rates: Sequence[float]
    ) -> None:
        features = label_features(splits.train.sensitive, most=N_LANDMARKS)
        self.s = as_tensor(features, protocol.device)
        self.unit = float(((features.T @ features / len(features)) ** 2).sum())
        self.generator = torch.Generator().manual_seed(splits.seed)

    def __call__(self, z: Tensor, s: Tensor, damping: float) -> Tensor:
        _, width, n_rows = z.shape
        # Against a bandwidth set by the variance, the encoder hides its rows behind a few outliers.
        z = z / (z.diff(dim=2).abs() + EPSILON).sqrt().mean(dim=2, keepdim=True).square()
        frequencies = torch.randn(N_WAVES, width, generator=self.generator) / math.sqrt(width)
        phases = 2 * math.pi * torch.rand(N_WAVES, 1, generator=self.generator)
        waves = torch.cos(frequencies.to(z) @ z + phases.to(z))
        covariances = waves @ (s[0] - s[0].mean(dim=1, keepdim=True)).T / n_rows
        return 2 / N_WAVES * covariances.square().sum(dim=(1, 2)) / self.unit


@dataclass(frozen=True)
class TrainedMethod:
    name: str
    penalty: type[Adversary | HsicPenalty]  # what each member pays for revealing s in a batch

    @property
    def method(self) -> Method:
        return Method(self.name, self.trace, self.tune)

    def tune(self, splits: Splits, protocol: Protocol) -> Search:
        """Choose the encoder's settings by the trade-off that it reaches, then the head's rate."""
        grids: dict[str, Sequence[float]] = {"width": protocol.widths}
        if self.penalty is Adversary:
            grids["adversary_steps"] = protocol.adversary_steps
        trained: dict[tuple[float, ...], Embedding] = {}

        def attempt(candidates: list[Settings]) -> list[Candidate]:
            keys = [tuple(c[name] for name in ("tau", "game_rate", *grids)) for c in candidates]
            new = [key for key in dict.fromkeys(keys) if key not in trained]
            for sizes in dict.fromkeys(key[2:] for key in new):  # one stack a shape
                stack = [key for key in new if key[2:] == sizes]
                taus, rates, *_ = zip(*stack, strict=True)
                shape = dict(zip(grids, sizes, strict=True))
                embeddings = self.train(splits, protocol, taus, rates, shape)
                trained.update(zip(stack, embeddings, strict=True))
            return try_out([trained[key] for key in keys], candidates, splits, protocol)

        start = {name: grid[0] for name, grid in grids.items()}
        stages = [
            Stage("game_rate", protocol.learning_rates, "trade_off"),
            *(Stage(name, grid, "trade_off") for name, grid in grids.items()),
            Stage("learning_rate", protocol.learning_rates),
        ]
        return search({**start, "learning_rate": protocol.learning_rates[0]}, stages, attempt)

    def trace(self, splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
        def embed(width: float) -> dict[float, Embedding]:
            taus, rates = protocol.taus, [settings["game_rate"]] * len(protocol.taus)
            embeddings = self.train(splits, protocol, taus, rates, {**settings, "width": width})
            return dict(zip(taus, embeddings, strict=True))

        embeddings = embed(settings["width"])
        in_plane = embed(protocol.plane_width) if settings["width"] < protocol.plane_width else None
        return score(self.name, embeddings, settings["learning_rate"], splits, protocol, in_plane)

    def train(
        self,
        splits: Splits,
        protocol: Protocol,
        taus: Sequence[float],
        rates: Sequence[float],
        shape: Settings,
    ) -> list[Embedding]:
        """Train one encoder for each tau and its learning rate, and return their embeddings.

        The encoder and the predictor descend (1 - tau) loss_y + tau penalty, with the loss as a
        share of the best constant's, so that tau weighs like with like.
        """
        device, width = protocol.device, int(shape["width"])
        x, y = as_tensor(splits.train.X, device), as_target(splits.train.y, splits.train.y, device)
        tau = torch.tensor(taus, device=device)
        weight_y = (1 - tau) / constant_loss(y)

        def network(inputs: int, layers: Sequence[int], role: int) -> Stack:
            return Stack([inputs] * len(taus), layers, rates, 3 * splits.seed + role, device)

        encoder = network(x.shape[1], (*protocol.encoder, width), 0)
        predictor = network(width, (*protocol.head, n_outputs(y)), 1)
        penalty = self.penalty(splits, protocol, shape, rates)

        generator, rows = torch.Generator().manual_seed(splits.seed), (x, y, penalty.s)
        for epoch in range(protocol.adversarial_epochs):
            # At a constant rate two players circle an equilibrium and never settle on it.
            damping = (1 + math.cos(math.pi * epoch / protocol.adversarial_epochs)) / 2
            for batch_x, batch_y, batch_s in batches(rows, protocol.batch_size, generator):
                z = _normalized(encoder(batch_x))
                value = weight_y * loss(predictor(z), batch_y) + tau * penalty(z, batch_s, damping)
                gradients = torch.autograd.grad(value.sum(), (encoder.weights, predictor.weights))
                encoder.step(gradients[0], damping)
                predictor.step(gradients[1], damping)

        outputs = [encoder.outputs(as_tensor(part.X, device)).mT.cpu().numpy() for part in splits]
        return [[standardized(part, z[0]) for part in z] for z in zip(*outputs, strict=True)]


def _normalized(z: Tensor) -> Tensor:
    """Standardise a batch, or the encoder would escape its penalty by shifting and rescaling z."""
    return functional.layer_norm(z, z.shape[-1:])


ARL_METHOD, HSIC_METHOD = TrainedMethod(ADVERSARIAL, Adversary), TrainedMethod(HSIC, HsicPenalty)
METHODS = (ARL_METHOD.method, HSIC_METHOD.method)
