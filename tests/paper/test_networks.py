from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from invarep.paper.networks import LEAK, Stack, as_tensor, batches, constant_loss, fit_heads, loss


def alone(stack, member):
    """One member as an ordinary PyTorch network."""
    layers = []
    for out, width in stack.shapes:
        layers += [nn.Linear(width, out), nn.LeakyReLU(LEAK)]
    network = nn.Sequential(*layers[:-1])
    nn.utils.vector_to_parameters(stack.weights[member].detach().clone(), network.parameters())
    return network


@pytest.mark.parametrize("classify", [False, True])
def test_a_stack_trains_as_separate_networks_under_pytorchs_adamw(classify):
    rng, rates = np.random.default_rng(0), [1e-2, 1e-3, 3e-2]
    x = rng.normal(size=(3, 40, 5)).astype(np.float32)
    y = rng.integers(3, size=40) if classify else rng.normal(size=(40, 3)).astype(np.float32)
    stack = Stack([5] * 3, (4, 8, 3), rates, seed=0, device="cpu")
    networks, start = [alone(stack, member) for member in range(3)], stack.weights.detach().clone()

    for _ in range(20):
        stack.descend(loss(stack(torch.from_numpy(x).mT), as_tensor(y, "cpu")))

    criterion = nn.CrossEntropyLoss() if classify else nn.MSELoss()
    for member, network in enumerate(networks):
        optimizer = torch.optim.AdamW(network.parameters(), lr=rates[member])
        for _ in range(20):
            optimizer.zero_grad()
            criterion(network(torch.from_numpy(x[member])), torch.from_numpy(y)).backward()
            optimizer.step()
        expected = nn.utils.parameters_to_vector(network.parameters())
        torch.testing.assert_close(stack.weights[member], expected, atol=2e-5, rtol=0)
        assert (expected - start[member]).abs().max() > 0.01


def test_an_epoch_holds_every_row_once_and_keeps_rows_together():
    rows = torch.arange(103)[None, None]
    epoch = list(batches((rows, -rows.expand(2, 3, -1)), 25, torch.Generator().manual_seed(0)))
    first, second = (torch.cat(parts, dim=2) for parts in zip(*epoch, strict=True))
    assert [part.shape[2] for part, _ in epoch] == [26, 26, 26, 25]
    assert first.flatten().tolist() != sorted(first.flatten().tolist()) == list(range(103))
    assert (second == -first).all()


def test_the_constant_loss_is_the_entropy_or_the_variance():
    assert constant_loss(as_tensor(np.arange(8) % 4, "cpu")) == pytest.approx(np.log(4))
    assert constant_loss(as_tensor(np.array([[-2.0], [2.0]]), "cpu")) == pytest.approx(4)


def test_a_head_is_unaffected_by_wider_and_longer_lived_neighbours(classes, protocol):
    narrow, wide = ([rows.X[:, :width] for rows in classes] for width in (1, 4))
    (single,) = fit_heads([narrow], [3e-2], classes, protocol)
    other, stacked = fit_heads([wide, narrow], [3e-3, 3e-2], classes, protocol)
    assert stacked.loss == pytest.approx(single.loss, abs=1e-4)
    assert np.mean(stacked.predictions == single.predictions) > 0.99
    assert other.loss < single.loss / 2


def test_a_head_that_overfits_is_kept_at_its_best_epoch(classes, protocol):
    rng = np.random.default_rng(0)
    noise = [rng.normal(size=(len(rows.y), 100)) for rows in classes]
    (first,), (later,) = (
        fit_heads([noise], [1e-2], classes, replace(protocol, epochs=epochs, patience=30))
        for epochs in (1, 30)
    )
    assert later.loss == first.loss
    assert (later.predictions == first.predictions).all()


def test_regression_is_predicted_in_the_units_of_the_target(regression, protocol):
    (head,) = fit_heads([[rows.y * 1e-6 for rows in regression]], [1e-2], regression, protocol)
    assert np.mean((head.predictions - regression.test.y) ** 2) < 0.02 * regression.test.y.var()
