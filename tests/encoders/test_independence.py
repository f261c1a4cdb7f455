import numpy as np
import pytest

from invarep.encoders.invariant.refinement import Hsic, attribute_features
from invarep.probing.probes import Neighbourhoods


def hsic(groups, conditions=None):
    n = len(groups)
    weights, conditions = np.full(n, 1 / n), np.zeros(n, int) if conditions is None else conditions
    return Hsic(attribute_features(groups, np.ones((n, 1)), conditions, weights), weights, n)


def measure(of, z, pursued=None):
    return of(
        z, np.random.default_rng(0), np.empty((z.shape[1], 0)) if pursued is None else pursued
    )[0]


def test_it_sees_a_difference_in_shape_alone():
    rng = np.random.default_rng(0)
    groups, normal = rng.integers(2, size=5000), rng.normal(size=5000)
    two_humps = rng.choice([-0.95, 0.95], 5000) + 0.31 * normal
    shaped = np.where(groups, two_humps, normal)[:, None]
    assert measure(hsic(groups), shaped).value > 30 * measure(hsic(groups), normal[:, None]).value


def test_within_classes_it_ignores_what_the_class_explains():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    groups, z = (rng.random(5000) < 0.2 + 0.6 * y).astype(int), y + rng.normal(size=5000)
    assert measure(hsic(groups), z[:, None]).value > 20 * measure(hsic(groups, y), z[:, None]).value


def narrow_difference(n=4000, r=8):
    """Two humps against one, along a single direction of eight."""
    rng = np.random.default_rng(0)
    groups, z = rng.integers(2, size=n), rng.normal(size=(n, r))
    z[:, 0] = np.where(groups, rng.choice([-0.95, 0.95], n) + 0.31 * z[:, 0], z[:, 0])
    return groups, z


def pursuit(of, z):
    rng, pursued = np.random.default_rng(1), np.empty((z.shape[1], 0))
    for _ in range(40):
        pursued = of(z, rng, pursued)[1]
    return pursued


def test_pursuit_finds_a_narrow_difference_and_adds_little_for_noise(monkeypatch):
    groups, z = narrow_difference()
    real, none = hsic(groups), hsic(np.random.default_rng(1).permutation(groups))
    assert measure(real, z, pursuit(real, z)).value > 10 * measure(real, z).value
    by_chance, pursued = measure(none, z).value, pursuit(none, z)
    added = measure(none, z, pursued).value - by_chance
    monkeypatch.setattr(
        "invarep.encoders.invariant.refinement.SEARCH_ALLOWANCE", -1
    )  # no allowance at all
    assert added < 0.1 * (measure(none, z, pursued).value - by_chance)


@pytest.mark.parametrize(("r", "n_groups"), [(1, 2), (3, 2), (2, 5), (8, None)])
def test_the_gradient_equals_finite_differences(monkeypatch, r, n_groups):
    rng = np.random.default_rng(0)
    groups, z = narrow_difference(2000, r)
    of = hsic(rng.integers(n_groups, size=2000) if n_groups else groups)
    pursued, change = pursuit(of, z), rng.normal(size=z.shape)
    balls = Neighbourhoods.draw(z, of.weights, rng)
    monkeypatch.setattr(Neighbourhoods, "draw", lambda *_: balls)  # they do not move with z
    ahead, behind = (measure(of, z + step * change, pursued).value for step in (1e-6, -1e-6))
    slope = 2 * np.sum(measure(of, z, pursued).gradient * change) / len(z)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)
