"""Tensors in `fit`. The pass on a GPU is run on a real one if there is one, and on a stand-in."""

import numpy as np
import pytest
from sklearn.base import clone

from invarep import (
    ConceptEraser,
    FairClassifier,
    InputError,
    KernelEncoder,
    trace_frontier,
)
from tests.samples import ESTIMATORS, biased, output, small

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

ELSEWHERE = torch.device("cpu", 1)


class Remote(torch.Tensor):
    """Like a tensor on a GPU, it mixes with no other kind and must be fetched to be read."""

    is_cpu, device, rows_fetched = False, ELSEWHERE, 0

    def cpu(self):
        Remote.rows_fetched += len(self)
        return self.as_subclass(torch.Tensor)

    def numpy(self, **_):
        raise TypeError("The tensor was not fetched.")

    __array__ = numpy


class StandIn(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        kinds = {type(arg) for arg in (*args, *kwargs.values()) if hasattr(arg, "ndim")}
        if function.__name__ not in ("__getitem__", "__setitem__", "new_tensor"):
            assert Remote not in kinds or kinds == {Remote}, (function, kinds)
        result = function(*args, **kwargs)
        return result.as_subclass(Remote) if kwargs.get("device") == ELSEWHERE else result


@pytest.fixture(params=["stand-in", "cuda"])
def device(request):
    if request.param == "stand-in":
        with StandIn():
            yield ELSEWHERE
    elif torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        pytest.skip("needs a GPU")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_a_tensor_of_any_float_type_is_its_values(dtype):
    X, y, s = map(torch.tensor, biased(200))
    X = X.to(getattr(torch, dtype)).requires_grad_()
    fitted = small(KernelEncoder).fit(X, y, sensitive_features=s)
    values = X.detach().double().numpy()
    expected = small(KernelEncoder).fit_transform(values, y.numpy(), sensitive_features=s.numpy())
    np.testing.assert_allclose(fitted.transform(X), expected, atol=1e-3)


@pytest.mark.parametrize("kernel", ["tabular", "gaussian", "linear", "exact"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_kernels_fit_on_a_device_is_numpys(device, kernel, dtype):
    X, y, _ = biased(300 if kernel == "exact" else 5000)
    X[:, 3] = np.exp(1.5 * X[:, 3])
    X[::7, 4] = np.nan
    s, weights = np.column_stack([X[:, 0] + X[:, 2], X[:, 1] > 0]), np.arange(len(X)) % 5 / 3
    X = torch.tensor(X, dtype=dtype).double().numpy()
    estimator = small(KernelEncoder, kernel=kernel, criterion="equalized_odds", dtype="float64")
    tensor = torch.tensor(X, dtype=dtype, device=device).requires_grad_()
    found, expected = (
        estimator.fit(rows, y, sensitive_features=s, sample_weight=weights).transform(X)
        for rows in (tensor, X)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_only_a_sample_of_the_rows_leaves_the_device(monkeypatch):
    monkeypatch.setattr(Remote, "rows_fetched", 0)
    X, y, s = biased(200_000)
    with StandIn():
        small(KernelEncoder).fit(torch.tensor(X, device=ELSEWHERE), y, sensitive_features=s)
    assert 0 < Remote.rows_fetched < len(X) / 3


@pytest.mark.parametrize(
    "estimator", [*(small(kind, dtype="float64") for kind in ESTIMATORS), ConceptEraser()], ids=repr
)
def test_every_estimator_fits_on_a_device(device, estimator):
    X, y, s = biased(300)
    tensors = [torch.tensor(values, device=device) for values in (X, y, s)]
    found = clone(estimator).fit(*tensors[:2], sensitive_features=tensors[2])
    expected = clone(estimator).fit(X, y, sensitive_features=s)
    np.testing.assert_allclose(output(found, tensors[0]), output(expected, X), atol=1e-4)


def test_categories_batches_and_frontiers_on_a_device(device):
    X, y, s = biased(400)
    X[:, 4] = X[:, 4] > 0
    for run in [
        lambda X: small(KernelEncoder, categorical_features=[4]).fit(X, y, sensitive_features=s),
        lambda X: small(KernelEncoder).partial_fit(X, y, sensitive_features=s),
    ]:
        found = run(torch.tensor(X, device=device)).transform(X)
        np.testing.assert_allclose(found, run(X).transform(X), atol=1e-3)
    found, expected = (
        trace_frontier(small(FairClassifier), rows, y, sensitive_features=s).to_frame()
        for rows in (torch.tensor(X, device=device), X)
    )
    assert found.equals(expected)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "'x2' contains inf"), (np.nan, "'x2'")])
def test_a_bad_value_beyond_the_sample_is_refused_on_a_device(device, value, message):
    X, _, s = biased(200_000)
    X[1234, 2] = value
    with pytest.raises(InputError, match=message):
        ConceptEraser().fit(torch.tensor(X, device=device), sensitive_features=s)


def test_a_tensor_without_dense_values_is_refused():
    X, y, s = map(torch.tensor, biased(50))
    for rows in (X.to_sparse(), X.to("meta")):
        with pytest.raises(InputError, match="sparse or meta tensor"):
            KernelEncoder().fit(rows, y, sensitive_features=s)
