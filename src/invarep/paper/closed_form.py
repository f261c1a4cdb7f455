"""Curves D and L and Spectral-ARL: three uses of the closed form.

Every useful direction is a combination of the kernel ridge regressions of the labels' features on
x. So one Cholesky factor gives the span in which `Spectrum` works, without a feature map for x.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
import polars as pl
import scipy
from sklearn.metrics.pairwise import rbf_kernel

from invarep._typing import Array
from invarep.estimators.encoders import KernelEncoder
from invarep.kernel.arrays import slices
from invarep.kernel.choice import LabelKernel
from invarep.kernel.spectrum import Spectrum, dimension
from invarep.paper.points import DATA, LABEL, SPECTRAL, Point
from invarep.paper.protocol import PENALTY_TAU, Protocol
from invarep.paper.scoring import Embedding, score, try_out
from invarep.paper.splits import Rows, Splits, common_bandwidth, encoded, label_features
from invarep.paper.steps import Candidate, Method, Search, Settings, Stage, search

# Theorem 5 with the whole kernel matrix, which it holds once and factorises in place.

LEAST_GAMMA = 1e-12
"""Stands in for 0, since the kernel matrix is singular to rounding."""

PRECISION = 1e-9
"""A direction that explains less than this share of what the best one does is rounding."""

CHUNK_ROWS = 512


def exact_spectrum(
    inputs: Sequence[Array], target: Array, sensitive: Array, bandwidth: float, gamma: float
) -> Spectrum:
    """Fit on `inputs[0]`. The basis holds values on all the inputs' rows, so `solve` returns z."""
    train, labels, scale = inputs[0], np.hstack([target, sensitive]), 0.5 / bandwidth**2
    ridge = len(train) * max(gamma, LEAST_GAMMA)
    duals = _solve_centred(rbf_kernel(train, gamma=scale), ridge, labels)
    explained = labels.T @ (labels - ridge * duals) / len(train)

    tolerance = PRECISION * explained.diagonal().max()
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(explained, tol=tolerance, lower=True)
    factor = np.tril(factor[:, :rank])
    coordinates = factor[np.argsort(pivots)].T
    basis = scipy.linalg.solve_triangular(factor[:rank], duals.T[pivots[:rank] - 1], lower=True).T

    x = np.vstack(inputs)
    values = np.vstack(
        [rbf_kernel(x[rows], train, gamma=scale) @ basis for rows in slices(len(x), CHUNK_ROWS)]
    )
    values -= values[: len(train)].mean(axis=0)
    T, S = np.hsplit(coordinates, [target.shape[1]])
    return Spectrum(values, T, S, values[:, :0], PRECISION)


def _solve_centred(gram: Array, ridge: float, columns: Array) -> Array:
    """Return (H gram H + ridge I)^-1 columns, where H centres. `gram` is overwritten."""
    means = gram.mean(axis=0)
    gram -= means
    gram -= means[:, None] - means.mean()
    gram[np.diag_indices_from(gram)] += ridge
    factor = scipy.linalg.cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    solved = scipy.linalg.cho_solve(factor, columns, check_finite=False)
    return solved - solved.mean(axis=0)


# Curves D and L and Spectral-ARL: three uses of the closed form.

START = {"sigma_x": 1.0, "sigma_y": 1.0, "sigma_s": 1.0, "gamma": 1e-4}
"""Where the paper starts its search."""


@dataclass(frozen=True)
class Solved:
    """The closed form at one tau."""

    z: Embedding  # a column for each positive eigenvalue, or one of zeros
    n_kept: int  # by the protocol's share of the eigenvalues

    def leading(self, width: int | None = None) -> Embedding:
        return [part[:, : width or self.n_kept] for part in self.z]


Solution: TypeAlias = Callable[[float], Solved]


@dataclass(frozen=True)
class SpectralMethod:
    name: str
    label_kernel: LabelKernel = "gaussian"
    with_labels: bool = False  # encode v = (x, y, s) in place of x

    @property
    def method(self) -> Method:
        return Method(self.name, self.trace, self.tune)

    def tune(self, splits: Splits, protocol: Protocol) -> Search:
        """Search in the paper's order: the learning rate, the bandwidths, then gamma."""

        @cache
        def embed(tau: float, *values: float) -> Embedding:
            settings = dict(zip(START, values, strict=True))
            return self.solve(splits, protocol, settings)(tau).leading()

        def attempt(candidates: list[Settings]) -> list[Candidate]:
            embeddings = [embed(*(each[name] for name in ("tau", *START))) for each in candidates]
            return try_out(embeddings, candidates, splits, protocol)

        stages = [
            Stage("learning_rate", protocol.learning_rates),
            Stage("sigma_x", protocol.bandwidths),
        ]
        if "sigma_y" in self._smooth_labels(splits):
            stages.append(Stage("sigma_y", protocol.bandwidths))
        if "sigma_s" in self._smooth_labels(splits):
            stages.append(Stage("sigma_s", protocol.bandwidths, "trade_off", PENALTY_TAU))
        return search(START, [*stages, Stage("gamma", protocol.gammas)], attempt)

    def trace(self, splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
        """The theorem speaks of the kernels that were fitted, so the plane has a fit of its own."""

        def curve(changes: Settings) -> dict[float, Solved]:
            solution = self.solve(splits, protocol, {**settings, **changes})
            return {tau: solution(tau) for tau in protocol.taus}

        common = {name: common_bandwidth(v) for name, v in self._smooth_labels(splits).items()}
        solved = curve({})
        refitted = curve(common) if common else solved
        embeddings = {tau: each.leading() for tau, each in solved.items()}
        in_plane = {tau: each.leading(protocol.plane_width) for tau, each in refitted.items()}
        points = score(self.name, embeddings, settings["learning_rate"], splits, protocol, in_plane)
        return [
            replace(point, n_positive=int(solved[point.setting].z[0].any(axis=0).sum()))
            for point in points
        ]

    def solve(self, splits: Splits, protocol: Protocol, settings: Settings) -> Solution:
        train, tables = splits.train, [self._inputs(rows) for rows in splits]
        # One-hot groups would make the linear kernel the Gaussian one over again. So it gets the
        # indicators of race and of sex, and is blind to how they interact.
        s = train.s if self.label_kernel == "linear" else train.sensitive
        if protocol.n_features is None:
            return self._solve_exactly(tables, train.y, s, settings, protocol.kept_share)
        encoder = KernelEncoder(
            kernel="gaussian",
            n_features=protocol.n_features,
            bandwidth=settings["sigma_x"],
            regularization=settings["gamma"],
            target_kernel=self.label_kernel,
            target_bandwidth=settings["sigma_y"],
            sensitive_kernel=self.label_kernel,
            sensitive_bandwidth=settings["sigma_s"],
            sensitive_type="categorical" if s.ndim == 1 else "continuous",
            random_state=splits.seed,
        ).fit(tables[0], train.y, sensitive_features=s)

        def solution(tau: float) -> Solved:
            whole, kept = (
                encoder.set_params(n_components=share).with_tau(tau)
                for share in (None, protocol.kept_share)
            )
            return Solved(list(map(whole.transform, tables)), kept.n_components_)

        return solution

    def _solve_exactly(
        self,
        tables: list[pl.DataFrame],
        y: Array,
        s: Array,
        settings: Settings,
        share: float | None,
    ) -> Solution:
        spectrum = exact_spectrum(
            [encoded(table, tables[0]) for table in tables],
            label_features(y, self.label_kernel, settings["sigma_y"]),
            label_features(s, self.label_kernel, settings["sigma_s"]),
            settings["sigma_x"],
            settings["gamma"],
        )

        def solution(tau: float) -> Solved:
            values, z = spectrum.solve(tau)
            z = z if z.size else np.zeros((len(z), 1))
            ends = np.cumsum([table.height for table in tables[:-1]])
            return Solved(np.split(z, ends), max(dimension(values, share), 1))

        return solution

    def _smooth_labels(self, splits: Splits) -> dict[str, Array]:
        """A linear kernel has no bandwidth, and on categories every bandwidth gives one kernel."""
        labels = {"sigma_y": splits.train.y, "sigma_s": splits.train.sensitive}
        is_gaussian = self.label_kernel == "gaussian"
        return {name: values for name, values in labels.items() if is_gaussian and values.ndim > 1}

    def _inputs(self, rows: Rows) -> pl.DataFrame:
        if not self.with_labels:
            return rows.table
        labels = [
            pl.DataFrame(values)
            .cast(pl.String if values.ndim == 1 else pl.Float64)
            .select(pl.all().name.prefix(prefix))
            for prefix, values in (("y_", rows.y), ("s_", rows.sensitive))
        ]
        return rows.table.hstack(labels[0]).hstack(labels[1])


L_METHOD, D_METHOD = SpectralMethod(LABEL, with_labels=True), SpectralMethod(DATA)
METHODS = (L_METHOD.method, D_METHOD.method, SpectralMethod(SPECTRAL, "linear").method)
