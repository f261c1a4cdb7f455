"""Adversarial representation learning (ARL), by stochastic descent-ascent."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from invarep.paper.networks import (
    Stack,
    as_target,
    as_tensor,
    batches,
    constant_loss,
    loss,
    n_outputs,
)
from invarep.paper.points import ADVERSARIAL, Point
from invarep.paper.protocol import Protocol
from invarep.paper.scoring import Embedding, score, try_out
from invarep.paper.search import Candidate, Search, Settings, Stage, search
from invarep.paper.splits import Splits, standardized
from invarep.paper.steps import Method


def tune(splits: Splits, protocol: Protocol) -> Search:
    """Choose the game's settings by the trade-off that it reaches, then the head's rate."""
    games: dict[tuple[float, ...], Embedding] = {}

    def attempt(candidates: list[Settings]) -> list[Candidate]:
        keys = [(c["width"], c["adversary_steps"], c["tau"], c["game_rate"]) for c in candidates]
        unplayed = [key for key in dict.fromkeys(keys) if key not in games]
        for width, steps in dict.fromkeys(key[:2] for key in unplayed):  # one stack a shape
            stack = [key for key in unplayed if key[:2] == (width, steps)]
            _, _, taus, rates = zip(*stack, strict=True)
            games.update(zip(stack, play(splits, protocol, taus, rates, width, steps), strict=True))
        return try_out([games[key] for key in keys], candidates, splits, protocol)

    start = {
        "width": protocol.widths[0],
        "adversary_steps": protocol.adversary_steps[0],
        "learning_rate": protocol.learning_rates[0],
    }
    stages = [
        Stage("game_rate", protocol.learning_rates, "trade_off"),
        Stage("width", protocol.widths, "trade_off"),
        Stage("adversary_steps", protocol.adversary_steps, "trade_off"),
        Stage("learning_rate", protocol.learning_rates),
    ]
    return search(start, stages, attempt)


def trace(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    taus, rates = protocol.taus, [settings["game_rate"]] * len(protocol.taus)
    played = play(splits, protocol, taus, rates, settings["width"], settings["adversary_steps"])
    embeddings = dict(zip(taus, played, strict=True))
    return score(ADVERSARIAL, embeddings, settings["learning_rate"], splits, protocol)


def play(
    splits: Splits,
    protocol: Protocol,
    taus: Sequence[float],
    rates: Sequence[float],
    width: float,
    adversary_steps: float,
) -> list[Embedding]:
    """Play one game for each tau and its learning rate, and return the encoders' embeddings.

    The encoder and the predictor descend (1 - tau) loss_y - tau loss_s, and the adversary descends
    loss_s. Each loss is a share of the best constant's, so that tau weighs like with like.
    """
    device, train = protocol.device, splits.train
    x = as_tensor(train.X, device)
    y, s = (as_target(values, values, device) for values in (train.y, train.sensitive))
    tau = torch.tensor(taus, device=device)
    weight_y, weight_s = (1 - tau) / constant_loss(y), tau / constant_loss(s)

    def network(inputs: int, layers: Sequence[int], role: int) -> Stack:
        return Stack([inputs] * len(taus), layers, rates, 3 * splits.seed + role, device)

    encoder = network(x.shape[1], (*protocol.encoder, int(width)), 0)
    predictor = network(int(width), (*protocol.head, n_outputs(y)), 1)
    adversary = network(int(width), (*protocol.head, n_outputs(s)), 2)

    generator = torch.Generator().manual_seed(splits.seed)
    for epoch in range(protocol.adversarial_epochs):
        # At a constant rate the players circle an equilibrium and never settle on it.
        damping = (1 + math.cos(math.pi * epoch / protocol.adversarial_epochs)) / 2
        for batch_x, batch_y, batch_s in batches((x, y, s), protocol.batch_size, generator):
            z = _normalized(encoder(batch_x))
            for _ in range(int(adversary_steps)):
                adversary.descend(loss(adversary(z.detach()), batch_s), damping)
            value = weight_y * loss(predictor(z), batch_y) - weight_s * loss(adversary(z), batch_s)
            gradients = torch.autograd.grad(value.sum(), (encoder.weights, predictor.weights))
            encoder.step(gradients[0], damping)
            predictor.step(gradients[1], damping)

    outputs = [encoder.outputs(as_tensor(rows.X, device)).mT.cpu().numpy() for rows in splits]
    return [[standardized(part, z[0]) for part in z] for z in zip(*outputs, strict=True)]


def _normalized(z: Tensor) -> Tensor:
    """Standardise a batch, or the encoder would beat the adversary by shifting and rescaling z."""
    return functional.layer_norm(z, z.shape[-1:])


METHODS = (Method(ADVERSARIAL, trace, tune),)
