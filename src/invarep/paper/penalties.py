"""What a trained encoder pays for revealing s: an adversary's success, or HSIC."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from invarep.paper.labels import label_features
from invarep.paper.networks import Stack, as_target, as_tensor, constant_loss, loss, n_outputs
from invarep.paper.protocol import Protocol
from invarep.paper.search import Settings
from invarep.paper.splits import Splits

N_WAVES = 64
"""Of the kernel on z. They are drawn anew for each batch, so on average the kernel is exact."""

N_LANDMARKS = 64
"""Of the kernel on a continuous s, as many as `KernelEncoder` takes."""

EPSILON = 1e-6


class TrainingPenalty(ABC):
    s: Tensor  # (1, columns, training rows), in the form that a call reads

    @abstractmethod
    def __init__(
        self, splits: Splits, protocol: Protocol, shape: Settings, rates: Sequence[float]
    ) -> None: ...

    @abstractmethod
    def __call__(self, z: Tensor, s: Tensor, damping: float) -> Tensor:
        """Return what each member pays for a batch."""


class Adversary(TrainingPenalty):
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


class HsicPenalty(TrainingPenalty):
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
