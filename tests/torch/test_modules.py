import io
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

from invarep import ConceptEraser, FairClassifier, InputError, InvariantEncoder, KernelEncoder
from tests.samples import biased, checkerboard, small

torch = pytest.importorskip("torch")
from safetensors import torch as safetensors  # noqa: E402

from invarep.torch import as_module  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def table():
    """With a heavy tail and missing values, which take every part of the kernel for tables."""
    X, y, s = biased(400)
    X[:, 3] = np.exp(1.5 * X[:, 3])
    X[::7, 4] = np.nan
    return X, y, s


def encoder(kind, data=table, **parameters):
    X, y, s = data()
    return small(kind, **parameters).fit(X, y, sensitive_features=s), X


def recurring():
    X, y, s = biased(3000)
    return X[:, :3].round(), y, s


def spreads():
    s = np.arange(3000) % 2
    return np.random.default_rng(0).normal(size=(3000, 4)) * (1 + s[:, None]), s


def eraser(X, s, tau=1, **parameters):
    return ConceptEraser(tau, **parameters).fit(X, sensitive_features=s), X


CASES = {
    "tabular": lambda: encoder(KernelEncoder, n_components=2),
    "gaussian": lambda: encoder(KernelEncoder, kernel="gaussian"),
    "linear": lambda: encoder(KernelEncoder, kernel="linear"),
    "exact": lambda: encoder(KernelEncoder, kernel="exact", regularization=1e-9),
    "codes": lambda: encoder(InvariantEncoder, recurring),
    "codes of X": lambda: encoder(InvariantEncoder, n_components=3, tau=0.5),
    "continuous": lambda: encoder(InvariantEncoder, n_components=3, tau=0),
    "LEACE": lambda: eraser(*spreads(), kernel="linear"),
    "local": lambda: eraser(*checkerboard(1500)),
    "sparse": lambda: eraser(np.maximum(spreads()[0] + 4 * spreads()[1][:, None], 0), spreads()[1]),
    "overlapping": lambda: eraser(*spreads(), tau=0.8),
    "narrowed": lambda: eraser(*(part[:800] for part in spreads()), tau=None),
}


@cache
def case(name):
    fitted, X = CASES[name]()
    return fitted, torch.tensor(X[:24]), torch.tensor(fitted.transform(X[:24]))


@pytest.mark.parametrize("name", CASES)
def test_a_module_computes_transform_for_any_leading_dimensions(name):
    fitted, x, expected = case(name)
    module = as_module(fitted)
    for shape, count in [((24,), 24), ((2, 3, 4), 24), ((), 1), ((0,), 0)]:
        found = module(x[:count].reshape(*shape, x.shape[1]))
        wanted = expected[:count].reshape(*shape, expected.shape[1])
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)  # the waves were float32


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_only_the_input_and_the_output_are_rounded(name, dtype):
    fitted, x, _ = case(name)
    x = x.to(dtype)
    with torch.autocast("cpu"):
        found = as_module(fitted).to(dtype)(x)
    expected = torch.tensor(fitted.transform(x)).to(dtype)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=torch.finfo(dtype).eps)


@pytest.mark.parametrize("name", [name for name in CASES if "codes" not in name])
def test_gradients_are_the_slopes(name):
    fitted, x, _ = case(name)
    x = x[1:4] + 0.01  # a matched column's map has a corner at a tied value, such as 0
    assert torch.autograd.gradcheck(as_module(fitted), x.requires_grad_(), atol=1e-3)


def test_the_gradient_of_codes_points_to_where_z_rises():
    fitted, X = CASES["codes"]()
    x = torch.tensor(X, requires_grad=True)
    z = as_module(fitted)(x)
    z.sum().backward()
    np.testing.assert_array_equal(z.detach(), fitted.transform(X))
    step = x.grad.numpy() / x.grad.norm(dim=1, keepdim=True).numpy()
    assert np.mean(fitted.transform(X + step / 2) - fitted.transform(X - step / 2)) > 0.5


def test_gradients_pass_through_the_coding_and_around_missing_values():
    for name in ("codes", "codes of X", "tabular"):
        fitted, x, _ = case(name)
        x = x.clone().requires_grad_()
        as_module(fitted)(x).sum().backward()
        assert x.grad.isfinite().all()
        assert x.grad.abs().sum(1).all()


@pytest.mark.parametrize("name", CASES)
def test_export_with_any_number_of_rows(name):
    fitted, x, _ = case(name)
    module = as_module(fitted)
    program = torch.export.export(module, (x[:5],), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.testing.assert_close(program.module()(x), module(x))


@pytest.mark.parametrize("name", ["gaussian", "LEACE", "overlapping"])
def test_a_module_can_be_compiled(name):
    fitted, x, _ = case(name)
    module = as_module(fitted)
    torch.testing.assert_close(torch.compile(module, backend="eager")(x), module(x))


@pytest.mark.parametrize("name", ["gaussian", "LEACE"])
def test_an_exported_file_loads(name):
    fitted, x, _ = case(name)
    module, file = as_module(fitted), io.BytesIO()
    torch.export.save(torch.export.export(module, (x,)), file)
    torch.testing.assert_close(torch.export.load(file).module()(x), module(x))


@pytest.mark.parametrize("name", CASES)
def test_no_array_stays_behind_on_another_device(name):
    fitted, x, expected = case(name)
    module = as_module(fitted).to("meta")
    assert all(buffer.is_meta for buffer in module.buffers())
    found = module(x.to("meta"))
    assert (found.is_meta, found.shape) == (True, expected.shape)


@pytest.mark.parametrize(
    ("name", "other"),
    [("overlapping", "LEACE"), ("LEACE", "sparse"), ("narrowed", "sparse"), ("linear", "exact")],
)
def test_the_state_is_the_whole_fit_even_in_the_module_of_another(name, other):
    fitted, x, _ = case(name)
    saved, loaded = (torch.nn.Sequential(as_module(f)) for f in (fitted, case(other)[0]))
    assert not torch.allclose(loaded(x), saved(x))
    loaded.load_state_dict(safetensors.load(safetensors.save(saved.state_dict())))
    assert torch.equal(loaded(x), saved(x))
    assert not list(saved.parameters())


def test_the_state_of_another_kind_of_module_is_refused():
    with pytest.raises(InputError, match="that of EncoderModule"):
        as_module(case("LEACE")[0]).load_state_dict(as_module(case("linear")[0]).state_dict())


@pytest.mark.parametrize("name", ["gaussian", "sparse"])
def test_the_buffers_follow_a_float_type_and_are_shared(name):
    module = as_module(case(name)[0])
    for asked, kept in [(torch.float64,) * 2, (torch.float32,) * 2, (torch.half, torch.float32)]:
        assert {b.dtype for b in module.to(asked).buffers() if b.is_floating_point()} == {kept}
    assert not any(buffer.is_shared() for buffer in module.buffers())
    assert all(buffer.is_shared() for buffer in module.share_memory().buffers())


def test_an_erasers_module_takes_the_groups_where_they_are_known():
    X, y, s = biased(600)
    s[:100] = 2
    names = np.array(["east", "west", "later"])[s]
    fitted = ConceptEraser(1, criterion="equalized_odds").fit(
        X[100:], y[100:], sensitive_features=names[100:]
    )
    fitted = fitted.adapt(X, sensitive_features=names)
    module, x, groups = as_module(fitted), torch.tensor(X), torch.tensor(s)
    assert module.groups == ["east", "west", "later"]
    expected = fitted.transform(X, sensitive_features=names)
    np.testing.assert_allclose(module(x, groups), expected, atol=1e-5)
    assert not np.allclose(module(x), expected, atol=0.1)
    with pytest.raises(InputError, match=r"Pass integers of shape \(600,\)"):
        module(x, groups[1:])
    with pytest.raises(IndexError, match="out of range"):
        module(x, groups + 1)


def test_what_cannot_be_a_module_or_go_through_one_is_refused():
    X, y, s = biased(200)
    with pytest.raises(NotFittedError):
        as_module(ConceptEraser())
    with pytest.raises(InputError, match="FairClassifier cannot be made a module"):
        as_module(FairClassifier())
    frame = pl.DataFrame({"a": X[:, 0], "job": y.astype(str)})
    with pytest.raises(InputError, match="'job' hold categories"):
        as_module(small(KernelEncoder).fit(frame, y, sensitive_features=s))
    for x in (torch.zeros(3, 4), torch.zeros(3, 5, dtype=int)):
        with pytest.raises(InputError, match=r"Pass floats of shape \(\.\.\., 5\)"):
            as_module(case("linear")[0])(x)
