import numpy as np
import polars as pl
import pytest

from invarep import InputError
from invarep.metrics import dep, hsic

torch = pytest.importorskip("torch")
from invarep.torch import dep_loss, hsic_loss  # noqa: E402

both = pytest.mark.parametrize("loss", [dep_loss, hsic_loss])
rng = np.random.default_rng(0)
GROUP, AGE, WEIGHTS = rng.integers(0, 3, 200), rng.normal(size=200), rng.integers(0, 4, 200)
Z = rng.normal(size=(200, 3)) + np.column_stack([GROUP, AGE**2, AGE])


@pytest.mark.parametrize(("loss", "metric"), [(dep_loss, dep), (hsic_loss, hsic)])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "s", [torch.tensor(GROUP), GROUP.astype(str), AGE, pl.DataFrame({"group": GROUP, "age": AGE})]
)
def test_a_loss_is_its_metric(loss, metric, s, weights):
    expected = metric(Z, s, sample_weight=weights)
    found = loss(torch.tensor(Z), s, sample_weight=weights).item()
    assert found == pytest.approx(expected, rel=1e-3)  # the metric's landmarks leave 1e-4


@pytest.mark.parametrize(("loss", "metric"), [(dep_loss, dep), (hsic_loss, hsic)])
def test_a_loss_within_classes_is_the_mean_of_their_metrics(loss, metric):
    y = np.where(AGE > 0.5, "old", "young")
    classes = [y == "old", y == "young"]
    own = [metric(Z[rows], GROUP[rows], sample_weight=WEIGHTS[rows]) for rows in classes]
    expected = np.average(own, weights=[WEIGHTS[rows].sum() for rows in classes])
    found = loss(torch.tensor(Z), GROUP, within=y, sample_weight=WEIGHTS).item()
    assert found == pytest.approx(expected, rel=1e-3)


@both
def test_what_the_class_explains_costs_nothing_within_classes(loss):
    z = torch.tensor(Z, requires_grad=True)
    value = loss(z, GROUP, within=torch.tensor(GROUP))
    value.backward()
    assert value == 0 < loss(z, GROUP)
    assert not z.grad.any()


@both
def test_one_wild_value_does_not_switch_a_loss_off(loss):
    z = torch.tensor(Z[:64])
    assert loss(z, np.r_[1e7, AGE[1:64]]) > 0.7 * loss(z, AGE[:64])


@both
@pytest.mark.parametrize("within", [None, [0, 1] * 5 + [1, 2]])
def test_gradients_are_the_slopes(loss, within):
    z = torch.tensor(Z[:12], requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: loss(z, GROUP[:12], within=within), z)


@both
@pytest.mark.parametrize(
    ("z", "s"), [(Z[:1], [0]), (Z[:4], [1] * 4), (Z[:4], [0.1] * 4), (Z[[0] * 4], [0, 1, 0, 1])]
)
def test_a_batch_that_shows_nothing_gives_zero_and_no_push(loss, z, s):
    z = torch.tensor(z, requires_grad=True)
    value = loss(z, s)
    value.backward()
    assert value == 0
    assert not z.grad.any()


@both
def test_half_precision_and_autocast_round_only_z(loss):
    z = torch.tensor(Z).bfloat16()
    with torch.autocast("cpu"):
        found = loss(z.reshape(200, 1, 3), GROUP)
    assert found.item() == pytest.approx(loss(z.double(), GROUP).item(), rel=1e-4)


def test_only_hsic_sees_a_difference_of_spread_and_it_ignores_the_scale():
    s = np.arange(400) // 200
    z = torch.tensor(np.tile([-1.0, 1], 200) * (1 + 3 * s))
    assert dep_loss(z, s) < 1e-20
    assert hsic_loss(z, s) > 0.1
    torch.testing.assert_close(hsic_loss(1e-4 * z + 7, s), hsic_loss(z, s))


def test_an_independent_attribute_pushes_z_nowhere_on_average():
    z = torch.tensor(Z[:6], requires_grad=True)
    pairs = [np.isin(range(6), (i, j)) for i in range(6) for j in range(i)]
    mean = torch.stack([hsic_loss(z, s) for s in pairs]).mean()
    mean.backward()
    assert mean.item() == pytest.approx(1 / 5)
    assert z.grad.abs().max() < 1e-12


def test_the_type_of_the_attribute_does_not_depend_on_the_batch():
    z, s = torch.tensor(Z[:8]), AGE[:8]
    assert dep_loss(z, s) == dep_loss(z, s, sensitive_type="continuous")
    assert dep_loss(z, s) != dep_loss(z, s, sensitive_type="categorical")


@both
def test_bad_input_is_refused(loss):
    z = torch.tensor(Z[:3])
    for arguments, message in [
        ((Z[:3], [0, 1, 0]), "must be a tensor of floats"),
        ((z, [0, 1]), "numbers of rows differ"),
        ((z, [0, 1, np.nan]), "missing"),
    ]:
        with pytest.raises(InputError, match=message):
            loss(*arguments)
    for within, message in [
        ([0, 1], "rows differ"),
        (AGE[:3], "fractions"),
        ([0, 1, None], "missing"),
    ]:
        with pytest.raises(InputError, match=message):
            loss(z, [0, 1, 0], within=within)
