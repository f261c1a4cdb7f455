from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

from invarep import KernelEncoder
from invarep.paper import load_splits, splits
from invarep.paper.closed_form import D_METHOD, START, exact_spectrum
from invarep.paper.splits import label_features


def gram(a, b, bandwidth):
    return np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2))


@pytest.mark.parametrize("tau", [0, 0.5, 0.95])
@pytest.mark.parametrize(("bandwidth", "gamma"), [(0.3, 1e-4), (0.5, 1.0), (0.2, 0.0)])
def test_the_solution_is_that_of_the_dense_eigenproblem(tau, bandwidth, gamma):
    rng, n = np.random.default_rng(0), 60
    x, new = rng.normal(size=(n, 3)), rng.normal(size=(20, 3))
    y, s = label_features(np.digitize(x[:, 0], [-0.5, 0.5])), label_features(x[:, :2] ** 2)
    values, z = exact_spectrum([x, new], y, s, bandwidth, gamma).solve(tau)

    root = np.linalg.cholesky(gram(x, x, bandwidth))
    span = scipy.linalg.orth((root - root.mean(axis=0)).T)  # no function outside it can be best
    phi = (root - root.mean(axis=0)) @ span
    objective = phi.T @ ((1 - tau) * y @ y.T - tau * s @ s.T) @ phi / n**2
    expected, u = scipy.linalg.eigh(objective, phi.T @ phi / n + gamma * np.eye(n - 1))
    expected, u = expected[::-1][:2], u[:, ::-1][:, :2]
    features = np.linalg.solve(root, gram(x, np.vstack([x, new]), bandwidth)).T
    reference = (features - root.mean(axis=0)) @ span @ u
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    np.testing.assert_allclose(z @ z.T, reference @ reference.T, atol=1e-5)


def test_adult_gets_the_embedding_of_the_estimators_exact_kernel(data_dir, monkeypatch, protocol):
    monkeypatch.setattr(splits, "ADULT_ROWS", (400, 50, 50))
    adult = load_splits("adult", folder=data_dir)
    exact, settings = replace(protocol, n_features=None), {**START, "sigma_x": 3.0}
    z = D_METHOD.solve(adult, exact, settings)(0.8).z[0]
    encoder = KernelEncoder(0.8, kernel="exact", bandwidth=3, regularization=1e-4, min_group_size=1)
    encoder.fit(adult.train.table, adult.train.y, sensitive_features=adult.train.groups)
    np.testing.assert_allclose(z, encoder.transform(adult.train.table), atol=1e-6)
