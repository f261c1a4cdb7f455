from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

from invarep import KernelEncoder
from invarep.paper import Splits, load_splits
from invarep.paper.methods import METHODS, START, closed_form, exact_spectrum
from invarep.paper.protocol import label_features

SETTINGS = {**START, "learning_rate": 1e-2}


def trace(bench, settings=SETTINGS):
    return METHODS[bench.method].trace(bench, settings)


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


def test_adult_gets_the_embedding_of_the_estimators_exact_kernel(data_dir, monkeypatch, bench):
    monkeypatch.setattr("invarep.paper.protocol.ADULT_ROWS", (400, 50, 50))
    adult = load_splits("adult", folder=data_dir)
    common = pl.selectors.numeric() | pl.selectors.by_name("sex", "relationship")  # no rare levels
    adult = Splits("adult", 0, *(replace(rows, table=rows.table.select(common)) for rows in adult))
    _, (z, _, _) = closed_form(bench("D", adult, n_features=None), {**START, "sigma_x": 3.0})(0.8)
    encoder = KernelEncoder(0.8, kernel="exact", bandwidth=3, regularization=1e-4, min_group_size=1)
    encoder.fit(adult.train.table, adult.train.y, sensitive_features=adult.train.groups)
    np.testing.assert_allclose(z, encoder.transform(adult.train.table), atol=1e-6)


def test_only_the_gaussian_kernel_on_s_lowers_kcc(classes, bench):
    benches = (
        bench(m, classes, taus=(0.0, 0.9), n_features=256) for m in ("L", "D", "Spectral-ARL")
    )
    l_free, _ = trace(next(benches), {**SETTINGS, "sigma_x": 10})  # it has 24 columns, not 4
    (d_free, d_fair), (_, spectral_fair) = map(trace, benches)
    assert d_fair.kcc < min(d_free.kcc, spectral_fair.kcc) - 0.1
    assert 0.5 < d_fair.accuracy < d_free.accuracy < l_free.accuracy
    assert d_fair.dimension < d_fair.n_positive == 15


def test_spectral_arl_is_not_curve_d_again_on_categories(data_dir, few_rows, bench):
    adult = load_splits("adult", folder=data_dir)
    benches = (bench(method, adult, taus=(0.0, 0.9), epochs=1) for method in ("D", "Spectral-ARL"))
    with pytest.warns(match="rows"):
        d, spectral = (trace(each, {**SETTINGS, "sigma_x": 10}) for each in benches)
    assert d[0].dep_s == pytest.approx(spectral[0].dep_s, rel=1e-3)
    assert d[1].dep_s != pytest.approx(spectral[1].dep_s, rel=0.1)


def test_on_the_training_rows_the_curves_are_ordered_as_the_theorems_say(classes, bench):
    tau, same_rows = 0.7, replace(classes, test=classes.train)
    exact = {"n_features": None, "taus": (tau,), "epochs": 1}
    points = [trace(bench(method, same_rows, **exact))[0] for method in ("L", "D", "Spectral-ARL")]
    on_labels, on_data, linear = ((1 - tau) * p.dep_y - tau * p.dep_s for p in points)
    assert on_labels > on_data > linear


@pytest.mark.parametrize("method", ["D", "ARL", "HSIC"])
def test_tuning_never_looks_at_the_test_rows(method, classes, bench):
    def tuned(splits):
        small = bench(method, splits, epochs=2, adversarial_epochs=2, widths=(2, 1), n_features=32)
        return METHODS[method].tune(small)

    found = tuned(classes)
    assert tuned(replace(classes, test=classes.train)) == found
    assert tuned(replace(classes, validation=classes.test)) != found
