"""The paper's statements, each with a control that shows the check can fail."""

import numpy as np
import pytest
from scipy.linalg import eigh
from sklearn.neighbors import KNeighborsRegressor

from invarep import InputError, KernelEncoder
from invarep.metrics import dep, hsic
from invarep.paper import error_bound


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gram(values, bandwidth=1.0):
    """The Gaussian kernel matrix of the standardised columns."""
    values = values.reshape(len(values), -1) / values.std(axis=0)
    return np.exp(-((values[:, None] - values) ** 2).sum(axis=2) / (2 * bandwidth**2))


def scaled(K):
    """Scale a kernel so that its features have total variance 1, as invarep does."""
    return K / (np.diag(K).mean() - K.mean())


def factor(K):
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-12 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def centring(n):
    return np.eye(n) - 1 / n


def slope(sizes, values):
    return np.polyfit(np.log(sizes), np.log(values), 1)[0]


def test_theorem_1_a_squared_error_adversary_sees_only_the_conditional_mean(rng):
    n = 4000
    z, noise = rng.uniform(0, 2, (n, 1)), rng.normal(size=n)

    def adversary(s):
        return KNeighborsRegressor(100).fit(z[::2], s[::2]).score(z[1::2], s[1::2])

    in_variance, in_mean, floor = z[:, 0] * noise, z[:, 0] + noise, 1 / n
    assert abs(adversary(in_variance)) < 0.02
    assert hsic(z, in_variance) > 100 * floor
    assert adversary(in_mean) > 0.2
    assert hsic(z, noise) < 5 * floor


@pytest.mark.parametrize("continuous", [False, True])
def test_lemma_2_three_expectations_equal_the_feature_space_dep(rng, continuous):
    n = 40
    s = rng.normal(size=n) if continuous else rng.integers(3, size=n)
    z = 1 + np.column_stack([s, s**2]) + rng.normal(size=(n, 2))
    k = scaled(gram(s) if continuous else (s[:, None] == s).astype(float))

    joint = sum(f[i] * f[j] * k[i, j] for f in z.T for i in range(n) for j in range(n)) / n**2
    apart = sum(f.mean() * f.mean() * k.mean() for f in z.T)
    mixed = sum(f[i] * f.mean() * k[i].mean() for f in z.T for i in range(n)) / n

    assert dep(z, s) == pytest.approx(joint + apart - 2 * mixed, rel=1e-3 if continuous else 1e-10)
    assert dep(z, rng.permutation(s)) < (joint + apart - 2 * mixed) / 2


def test_lemma_3_dep_is_a_frobenius_norm(rng):
    n = 60
    x = rng.normal(size=(n, 2))
    s, Theta = x[:, 0] + rng.normal(size=n), rng.normal(size=(3, n))
    K, L_s = gram(x), factor(scaled(gram(s)))
    found = dep((Theta @ K).T, s)
    assert found == pytest.approx(np.sum((Theta @ K @ centring(n) @ L_s) ** 2) / n**2, rel=1e-3)
    assert found != pytest.approx(np.sum((Theta @ K @ L_s) ** 2) / n**2, rel=0.1)


def test_lemma_3_the_bias_falls_as_one_over_n_and_the_error_as_its_root(rng):
    """With two even groups whose means of z are +m and -m, dep is |m|^2."""
    sizes = [40, 160, 640]

    def errors(n, means):
        draws = (rng.choice([-1, 1], n) for _ in range(120))
        found = [dep(np.outer(s, means) + rng.normal(size=(n, len(means))), s) for s in draws]
        return np.array(found) - np.sum(np.square(means))

    # Every column adds to the bias, so many weak ones lift it above the error.
    bias = [errors(n, [0.05] * 12).mean() for n in sizes]
    error = [np.sqrt(np.mean(errors(n, [1.0]) ** 2)) for n in sizes]
    assert slope(sizes, bias) == pytest.approx(-1, abs=0.15)
    assert slope(sizes, error) == pytest.approx(-0.5, abs=0.15)


LINEAR = {"kernel": "linear", "target_kernel": "linear", "sensitive_kernel": "linear"}


def test_theorem_4_the_estimate_converges_to_the_population_eigenproblem(rng):
    mixing = np.eye(3) + 0.4
    C, a, b = mixing @ mixing.T, np.array([1.0, 0.5, 0]), np.array([0.5, 0, -1.0])
    Gy, Gs = (C @ w / np.sqrt(w @ C @ w + 1) for w in (a, b))

    def population(tau):
        values, vectors = eigh((1 - tau) * np.outer(Gy, Gy) - tau * np.outer(Gs, Gs), C)
        return np.append(values[-1], vectors[:, -1] * np.sign(vectors[:, -1] @ Gy))

    def estimate(n):
        x = rng.normal(size=(n, 3)) @ mixing.T
        y, s = (x @ w + rng.normal(size=n) for w in (a, b))
        fitted = KernelEncoder(0.6, regularization=0, **LINEAR).fit(x, y, sensitive_features=s)
        weights = fitted.transform(np.eye(3)) - fitted.transform(np.zeros((1, 3)))
        return np.append(fitted.eigenvalues_, weights)

    sizes = [300, 3000, 30_000]
    estimates = np.array([[estimate(n) for _ in range(6)] for n in sizes])
    right, wrong = (
        np.linalg.norm(estimates - population(tau), axis=2).mean(axis=1) for tau in (0.6, 0.4)
    )
    assert right[-1] < 0.015
    assert slope(sizes, right) == pytest.approx(-0.5, abs=0.2)
    assert wrong[-1] > 5 * right[-1]


class TestTheorem5:
    n, gamma = 80, 1e-3

    @pytest.fixture(autouse=True)
    def problem(self, rng):
        x = rng.normal(size=(self.n, 2))
        self.x, self.y = x, np.digitize(x[:, 0] + 0.3 * rng.normal(size=self.n), [-0.5, 0.5])
        self.s = x.sum(axis=1) + rng.normal(size=self.n)
        self.L, H = factor(gram(x)), centring(self.n)
        self.Ky = H @ scaled((self.y[:, None] == self.y).astype(float)) @ H
        self.Ks = H @ scaled(gram(self.s)) @ H
        self.C = self.L.T @ H @ self.L + self.n * self.gamma * np.eye(self.L.shape[1])

    def fit(self, tau):
        options = {"bandwidth": 1.0, "sensitive_bandwidth": 1.0, "regularization": self.gamma}
        encoder = KernelEncoder(tau, kernel="exact", **options)
        return encoder.fit(self.x, self.y, sensitive_features=self.s)

    def B(self, tau):
        return self.L.T @ ((1 - tau) * self.Ky - tau * self.Ks) @ self.L

    def objective(self, U, tau):
        """The objective of the feasible encoder that spans the same functions as U."""
        return np.trace(np.linalg.solve(U.T @ self.C @ U, U.T @ self.B(tau) @ U)) / self.n

    @pytest.mark.parametrize("tau", [0, 0.5, 0.95])
    def test_the_fast_solver_equals_the_literal_dense_one(self, tau):
        values, vectors = eigh(self.B(tau), self.C)
        # The supplement's eigenvalues lack a 1 / n, and its encoder a sqrt(n).
        z = np.sqrt(self.n) * centring(self.n) @ self.L @ vectors[:, :-3:-1]
        fitted = self.fit(tau)
        found = fitted.transform(self.x)
        np.testing.assert_allclose(fitted.eigenvalues_, values[:-3:-1] / self.n, rtol=1e-6)
        np.testing.assert_allclose(found * np.sign(np.sum(found * z, axis=0)), z, atol=1e-5)
        assert not np.allclose(np.abs(self.fit(tau + 0.04).transform(self.x)), np.abs(z), atol=1e-3)

    @pytest.mark.parametrize(("fitted_at", "optimal"), [(0.7, True), (0.2, False)])
    def test_no_feasible_perturbation_scores_higher(self, rng, fitted_at, optimal):
        fitted = self.fit(fitted_at)
        U = np.linalg.lstsq(centring(self.n) @ self.L, fitted.transform(self.x), rcond=None)[0]
        # z has lost its mean, which matters to the norm of f: put back the cheapest constant.
        constant = np.linalg.lstsq(self.L, np.ones(self.n), rcond=None)[0]
        U -= np.outer(constant, constant @ U) / (constant @ constant)
        steps = [size * rng.normal(size=U.shape) for size in (1e-3, 1e-2, 1) for _ in range(50)]
        best = max(self.objective(U + step, 0.7) for step in steps)
        assert (best < self.objective(U, 0.7)) == optimal
        assert self.objective(U, fitted_at) == pytest.approx(fitted.eigenvalues_.sum(), rel=1e-5)


@pytest.mark.parametrize(("tau", "expected"), [(0.05, 3), (0.9, 2)])
def test_corollary_5_1_the_objective_peaks_at_the_number_of_positive_eigenvalues(
    rng, tau, expected
):
    """x_2 tells of both y and s, so a large tau drops it."""
    x = rng.normal(size=(500, 4))
    y, s = x[:, :3] + rng.normal(size=(500, 3)), x[:, 2:] + rng.normal(size=(500, 2))

    def fit(r):
        encoder = KernelEncoder(tau, n_components=r, regularization=0, **LINEAR)
        return encoder.fit(x, y, sensitive_features=s)

    def objective(r):
        z = fit(r).transform(x)
        dep_y, dep_s = (dep(z, labels, sensitive_kernel="linear") for labels in (y, s))
        return (1 - tau) * dep_y - tau * dep_s

    values = [objective(r) for r in (1, 2, 3, 4)]
    assert 1 + np.argmax(values) == fit(None).n_components_ == expected
    assert max(values) == pytest.approx(fit(None).eigenvalues_.sum())


def unscaled_dep(z, labels):
    """dep under the kernel 1[a = b], which is at most 1 as Theorem 6 requires."""
    return dep(z, labels) * (1 - np.sum((np.bincount(labels) / len(labels)) ** 2))


def test_theorem_6_has_the_papers_formula():
    expected = 3 * 2.0 * np.sqrt(np.log(6 / 0.1) / (0.22**2 * 500))
    assert error_bound(500, 3, max_square=2.0, delta=0.1) == pytest.approx(expected)


@pytest.mark.parametrize("n", [200, 5000])
def test_theorem_6_covers_a_fixed_encoder_on_held_out_rows(rng, n):
    """z is a fair sign. A label that agrees with it with probability p has dep (2p - 1)^2 / 2."""

    def objective():
        z = rng.choice([-1, 1], n)
        y, s = ((z > 0) == (rng.random(n) < agreement) for agreement in (0.9, 0.7))
        return 0.75 * unscaled_dep(z, y) - 0.25 * unscaled_dep(z, s)

    truth = 0.75 * 0.8**2 / 2 - 0.25 * 0.4**2 / 2
    error = np.quantile([abs(objective() - truth) for _ in range(60)], 0.95)
    assert error_bound(n, 1) / 40 < error < error_bound(n, 1)  # it holds, and at the right rate


def test_theorem_6_fails_on_the_rows_that_an_encoder_was_fitted_to(rng):
    """y is independent of x, so every encoder's true objective is 0."""
    n = 800
    x, (y, s) = rng.normal(size=(2 * n, 6)), rng.integers(2, size=(2, 2 * n))
    encoder = KernelEncoder(0, kernel="exact", bandwidth=0.3, regularization=1e-6)
    z = encoder.fit(x[:n], y[:n], sensitive_features=s[:n]).transform(x)
    bound = error_bound(n, 1, max_square=np.max(z**2))
    assert unscaled_dep(z[n:], y[n:]) < bound < unscaled_dep(z[:n], y[:n])


@pytest.mark.parametrize(
    "bad", [{"n_rows": 1}, {"n_components": 0}, {"max_square": -1}, {"delta": 0}, {"delta": 1}]
)
def test_theorem_6_refuses_what_it_does_not_cover(bad):
    with pytest.raises(InputError, match=f"{next(iter(bad))} cannot be"):
        error_bound(**{"n_rows": 100, "n_components": 1, **bad})
