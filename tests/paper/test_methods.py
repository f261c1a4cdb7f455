from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from invarep.paper import closed_form, load_splits, trained
from invarep.paper.closed_form import START
from invarep.paper.splits import place
from invarep.paper.steps import Candidate, Stage, search
from invarep.paper.trained import HsicPenalty

L, D, SPECTRAL = closed_form.METHODS
ARL, HSIC = trained.METHODS
SETTINGS = {**START, "learning_rate": 1e-2}


def test_the_search_settles_one_stage_at_a_time_and_repeats_no_trial():
    def attempt(candidates):
        return [
            Candidate(c, loss=(c["a"] - 2) ** 2 + c["b"], kcc=9 - 3 * c["b"]) for c in candidates
        ]

    by_loss, by_trade_off = (
        search({"a": 0, "b": 1}, [Stage("a", [1, 2, 3]), Stage("b", [0, 1, 2], judge)], attempt)
        for judge in ("loss", "trade_off")
    )
    tried = [(trial.settings["a"], trial.settings["b"]) for trial in by_loss.trials]
    assert tried == [(1, 1), (2, 1), (3, 1), (2, 0), (2, 2)]
    assert (by_loss.chosen, by_trade_off.chosen) == ({"a": 2, "b": 0}, {"a": 2, "b": 2})


@pytest.mark.parametrize(("tau", "expected"), [(0.5, 0), (0.95, 1)])
def test_a_stage_weighs_loss_against_dependence_at_its_own_tau(tau, expected):
    def attempt(candidates):
        return [Candidate(c, loss=0.4 * c["a"], kcc=0.9 - 0.2 * c["a"]) for c in candidates]

    assert search({}, [Stage("a", [0, 1], "trade_off", tau)], attempt).chosen == {"a": expected}


@pytest.mark.parametrize("method", [D, ARL, HSIC], ids=["D", "ARL", "HSIC"])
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


def test_only_the_gaussian_kernel_on_s_lowers_kcc(classes, protocol):
    protocol = replace(protocol, taus=(0.0, 0.9), n_features=256)
    (d_free, d_fair), (_, spectral_fair) = (
        method.trace(classes, protocol, SETTINGS) for method in (D, SPECTRAL)
    )
    l_free, _ = L.trace(classes, protocol, {**SETTINGS, "sigma_x": 10})  # it has 24 columns, not 4
    assert d_fair.kcc < min(d_free.kcc, spectral_fair.kcc) - 0.1
    assert 0.5 < d_fair.accuracy < d_free.accuracy < l_free.accuracy
    assert d_fair.dimension < d_fair.n_positive == 15


def test_spectral_arl_is_not_curve_d_again_on_categories(data_dir, few_rows, protocol):
    adult = load_splits("adult", folder=data_dir)
    protocol, settings = replace(protocol, taus=(0.0, 0.9), epochs=1), {**SETTINGS, "sigma_x": 10}
    with pytest.warns(match="rows"):
        d, spectral = (method.trace(adult, protocol, settings) for method in (D, SPECTRAL))
    assert d[0].kcc == pytest.approx(spectral[0].kcc, abs=1e-3)
    assert not np.isclose(d[1].kcc, spectral[1].kcc, atol=1e-3)
