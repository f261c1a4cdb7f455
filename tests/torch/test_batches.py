import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from invarep import ConceptEraser, FairClassifier, InputError, InvariantEncoder, KernelEncoder
from tests.samples import biased, output, small

torch = pytest.importorskip("torch")
from invarep.torch import fit  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def loader(size=64, shuffle=False, **columns):
    rows = torch.utils.data.StackDataset(**columns)
    return torch.utils.data.DataLoader(rows, size, shuffle, generator=torch.Generator())


@pytest.mark.parametrize(
    "estimator",
    [ConceptEraser(), *map(small, [KernelEncoder, InvariantEncoder, FairClassifier])],
    ids=repr,
)
def test_batches_give_the_fit_of_their_rows(estimator):
    X, y, s = biased(700)
    given = {"sensitive_features": [f"site {g}" for g in s], "subjects": np.arange(700) // 2}
    given["sample_weight"] = 1 + np.arange(700) % 3 / 2
    found = fit(clone(estimator), loader(X=X, y=y, **given))
    np.testing.assert_allclose(output(found, X), output(estimator.fit(X, y, **given), X), atol=1e-5)


def test_shuffled_batches_past_one_joining_give_the_same_moments():
    X, _, s = biased(20_000)
    found = fit(ConceptEraser(kernel="linear"), loader(999, True, X=X, sensitive_features=s))
    expected = ConceptEraser(kernel="linear").fit(X, sensitive_features=s)
    np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=1e-9)


class Activations:
    def __init__(self, n_batches):
        self.n_batches = n_batches

    def __iter__(self):
        assert not torch.is_grad_enabled()
        rng = np.random.default_rng(0)
        for _ in range(self.n_batches):
            s = rng.integers(0, 2, 5000)
            yield {"X": rng.normal(size=(5000, 40)) + s[:, None], "y": s, "sensitive_features": s}


def test_more_batches_need_no_more_memory():
    def peak(n_batches):
        tracemalloc.start()
        fit(KernelEncoder(kernel="linear"), Activations(n_batches))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(120) < 1.1 * peak(30)


BATCH = {"X": torch.zeros(8, 3), "sensitive_features": torch.arange(8) % 2}


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (iter([BATCH]), "only once"),
        ([tuple(BATCH.values())], "is a tuple. Give a dict"),
        ([BATCH | {"label": 0}], "has the keys .*'label'"),
        ([BATCH, BATCH | {"X": torch.zeros(8, 4)}], r"\(3,\), and a later one .*\(4,\)"),
        ([BATCH, BATCH | {"y": torch.zeros(8)}], "a later one .*'y'"),
        ([BATCH | {"X": torch.zeros(8, 5, 3)}], r"reshape\(-1, 3\).*subjects"),
        ([], "nothing to fit"),
    ],
)
def test_batches_that_cannot_be_fitted_are_refused(batches, message):
    with pytest.raises(InputError, match=message):
        fit(ConceptEraser(), batches)
