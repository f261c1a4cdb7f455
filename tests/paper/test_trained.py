from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from invarep.paper import trained
from invarep.paper.evaluation import place
from invarep.paper.kernel_methods import D_METHOD
from invarep.paper.trained import HsicPenalty


@pytest.mark.parametrize("method", [D_METHOD.method, *trained.METHODS], ids=["D", "ARL", "HSIC"])
def test_tuning_never_looks_at_the_test_rows(method, classes, protocol):
    protocol = replace(protocol, epochs=2, adversarial_epochs=2, widths=(2, 1), n_features=32)
    found = method.tune(classes, protocol)
    assert method.tune(replace(classes, test=classes.train), protocol) == found
    assert method.tune(replace(classes, validation=classes.test), protocol) != found


def test_the_adversary_drives_s_out_of_the_embedding(regression, protocol):
    """y is (c_1, c_3) and s holds c_3, so a large tau must give up c_3."""
    protocol = replace(protocol, adversarial_epochs=40)
    shape = {"width": 2, "adversary_steps": 3}
    games = trained.ARL_METHOD.train(regression, protocol, [0, 0.9], [1e-2] * 2, shape)
    free, opposed = (
        [LinearRegression().fit(z[2], c).score(z[2], c) for c in regression.test.y.T] for z in games
    )
    assert min(free) > 0.9
    assert opposed[1] < 0.1 < 0.5 < opposed[0]


def test_training_on_hsic_gives_up_less_of_y_than_of_s(regression, protocol):
    both = trained.HSIC_METHOD.train(regression, protocol, [0, 0.8], [1e-2] * 2, {"width": 2})
    free, penalised = (place(z, regression, 2) for z in both)
    kept_of_y, kept_of_s = np.divide(penalised, free)
    assert 0 < kept_of_s < kept_of_y < 1


def test_the_hsic_penalty_averages_to_the_textbook_statistic(regression, protocol):
    penalty = HsicPenalty(regression, protocol, {}, [0.0])
    z, s = regression.train.X[:200, :2], penalty.s[:, :, :200]
    batch = torch.tensor(z.T[None], dtype=torch.float32)
    draws = np.array([penalty(batch, s, 1.0).item() for _ in range(200)])
    z = z / np.mean(np.abs(np.diff(z, axis=0)) ** 0.5, axis=0) ** 2
    centring = np.eye(200) - 1 / 200
    on_z, on_s = np.exp(-cdist(z, z, "sqeuclidean") / 4), (s[0].T @ s[0]).numpy()
    expected = np.trace(on_z @ centring @ on_s @ centring) / 200**2 / penalty.unit
    assert abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(len(draws))
