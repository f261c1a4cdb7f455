from dataclasses import replace

import numpy as np
import pytest

from invarep.core.independence import Dependence, attribute_features


def dependence(groups, conditions=None):
    n = len(groups)
    weights, conditions = np.full(n, 1 / n), np.zeros(n, int) if conditions is None else conditions
    return Dependence(attribute_features(groups, np.ones((n, 1)), conditions, weights), weights, n)


def measure(of, z, watch=None):
    return of(z, np.random.default_rng(0), watch)


@pytest.mark.parametrize(("r", "n_groups"), [(1, 2), (3, 2), (2, 5)])
def test_the_gradient_equals_finite_differences(r, n_groups):
    rng = np.random.default_rng(0)
    of, (z, change) = dependence(rng.integers(n_groups, size=200)), rng.normal(size=(2, 200, r))
    slope = (measure(of, z + 1e-6 * change).value - measure(of, z - 1e-6 * change).value) / 2e-6
    assert np.sum(measure(of, z).gradient * change) / 200 == pytest.approx(slope, rel=1e-5)


def test_it_sees_a_difference_in_shape_alone():
    rng = np.random.default_rng(0)
    groups, normal = rng.integers(2, size=5000), rng.normal(size=5000)
    two_humps = rng.choice([-0.95, 0.95], 5000) + 0.31 * normal
    shaped = np.where(groups, two_humps, normal)[:, None]
    assert (
        measure(dependence(groups), shaped).value
        > 30 * measure(dependence(groups), normal[:, None]).value
    )


def narrow_difference(n=4000, r=8):
    """Two humps against one, along a single direction of eight."""
    rng = np.random.default_rng(0)
    groups, z = rng.integers(2, size=n), rng.normal(size=(n, r))
    z[:, 0] = np.where(groups, rng.choice([-0.95, 0.95], n) + 0.31 * z[:, 0], z[:, 0])
    return groups, z


def scouted(of, z):
    rng, watch = np.random.default_rng(1), None
    for _ in range(40):
        watch = of(z, rng, watch).watch
    return replace(watch, alertness=1)


def test_scouts_find_a_narrow_difference_and_add_little_for_noise(monkeypatch):
    groups, z = narrow_difference()
    real, none = dependence(groups), dependence(np.random.default_rng(1).permutation(groups))
    assert measure(real, z, scouted(real, z)).value > 10 * measure(real, z).value
    by_chance, watch = measure(none, z).value, scouted(none, z)
    added = measure(none, z, watch).value - by_chance
    monkeypatch.setattr("invarep.core.independence.SEARCH_ALLOWANCE", -1)  # no allowance at all
    assert added < 0.1 * (measure(none, z, watch).value - by_chance)


def test_the_gradient_with_scouts_equals_finite_differences():
    groups, z = narrow_difference()
    of, change = dependence(groups), np.random.default_rng(2).normal(size=z.shape)
    watch = scouted(of, z)
    ahead, behind = (measure(of, z + step * change, watch).value for step in (1e-6, -1e-6))
    slope = np.sum(measure(of, z, watch).gradient * change) / len(z)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


def test_within_classes_it_ignores_what_the_class_explains():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    groups, z = (rng.random(5000) < 0.2 + 0.6 * y).astype(int), y + rng.normal(size=5000)
    assert (
        measure(dependence(groups), z[:, None]).value
        > 20 * measure(dependence(groups, y), z[:, None]).value
    )
