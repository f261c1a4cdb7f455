from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from torch import nn

from invarep.paper.networks import (
    LEAK,
    N_LANDMARKS,
    Stack,
    as_tensor,
    batches,
    constant_loss,
    fit_encoders,
    fit_heads,
    hsic,
    loss,
)
from invarep.paper.protocol import label_features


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
    (single,), (alone,) = fit_heads([narrow], [3e-2], classes, protocol)
    (other, stacked), (_, beside) = fit_heads([wide, narrow], [3e-3, 3e-2], classes, protocol)
    assert stacked == pytest.approx(single, abs=1e-4)
    assert np.mean(beside == alone) > 0.99
    assert other < single / 2


def test_a_head_that_overfits_is_kept_at_its_best_epoch(classes, protocol):
    rng = np.random.default_rng(0)
    noise = [rng.normal(size=(len(rows.y), 100)) for rows in classes]
    (first_loss, first), (later_loss, later) = (
        fit_heads([noise], [1e-2], classes, replace(protocol, epochs=epochs, patience=30))
        for epochs in (1, 30)
    )
    assert later_loss == first_loss
    assert np.array_equal(later, first)


def test_regression_is_predicted_in_the_units_of_the_target(regression, protocol):
    _, (predicted,) = fit_heads(
        [[rows.y * 1e-6 for rows in regression]], [1e-2], regression, protocol
    )
    assert np.mean((predicted - regression.test.y) ** 2) < 0.02 * regression.test.y.var()


def test_the_adversary_drives_s_out_of_the_embedding(regression, protocol):
    """y is (c_1, c_3) and s holds c_3, so a large tau must give up c_3."""
    protocol = replace(protocol, adversarial_epochs=40)
    members = [
        {"tau": tau, "game_rate": 1e-2, "width": 2, "adversary_steps": 3} for tau in (0, 0.9)
    ]
    games = fit_encoders(members, regression, protocol)
    free, opposed = (
        [LinearRegression().fit(z[2], c).score(z[2], c) for c in regression.test.y.T] for z in games
    )
    assert min(free) > 0.9
    assert opposed[1] < 0.1 < 0.5 < opposed[0]


def test_training_on_hsic_gives_up_less_of_y_than_of_s(regression, protocol, bench):
    members = [{"tau": tau, "game_rate": 1e-2, "width": 2} for tau in (0, 0.8)]
    place = bench("HSIC", regression, plane_width=2).place
    free, penalised = map(place, fit_encoders(members, regression, protocol))
    kept_of_y, kept_of_s = np.divide(penalised, free)
    assert 0 < kept_of_s < kept_of_y < 1


def test_the_hsic_penalty_averages_to_the_textbook_statistic(regression):
    features = label_features(regression.train.s, most=N_LANDMARKS)
    penalty, unit = hsic(features, seed=0), np.sum(np.cov(features.T, bias=True) ** 2)
    z, s = regression.train.X[:200, :2], as_tensor(features[:200], "cpu")
    batch = torch.tensor(z.T[None], dtype=torch.float32)
    draws = np.array([penalty(batch, s, 1.0).item() for _ in range(200)])
    z = z / np.mean(np.abs(np.diff(z, axis=0)) ** 0.5, axis=0) ** 2
    centring = np.eye(200) - 1 / 200
    on_z, on_s = np.exp(-cdist(z, z, "sqeuclidean") / 4), (s[0].T @ s[0]).numpy()
    expected = np.trace(on_z @ centring @ on_s @ centring) / 200**2 / unit
    assert abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(len(draws))
