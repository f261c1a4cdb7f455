"""The curves that need no trained encoder.

The paper's D, L and Spectral-ARL are three uses of its closed form. Beside them stand this
project's estimators, with their defaults, and the bounds by which all curves are read.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy
from sklearn.metrics.pairwise import rbf_kernel

from invarep._typing import Array
from invarep.data import rows as fitted
from invarep.estimators.base import Estimator, fitter_of
from invarep.estimators.encoders import InvariantEncoder, KernelEncoder
from invarep.estimators.predictors import FairClassifier
from invarep.fit.path import ModelPath
from invarep.kernel.arrays import slices
from invarep.kernel.choice import LabelKernel
from invarep.kernel.spectrum import Spectrum, dimension
from invarep.metrics.utility import label_bound
from invarep.paper.evaluation import (
    Embedding,
    dependence,
    measure,
    score,
    try_out,
    tune_head,
    violation,
)
from invarep.paper.points import (
    BOUND,
    CONSTANT,
    DATA,
    FAIR,
    FLOOR,
    INVARIANT,
    LABEL,
    SPECTRAL,
    Method,
    Point,
)
from invarep.paper.protocol import (
    PENALTY_TAU,
    Candidate,
    Protocol,
    Rows,
    Search,
    Settings,
    Splits,
    Stage,
    common_bandwidth,
    encoded,
    label_features,
    search,
)

START = {"sigma_x": 1.0, "sigma_y": 1.0, "sigma_s": 1.0, "gamma": 1e-4}
"""Where the paper starts its search."""

LEAST_GAMMA = 1e-12
"""Stands in for 0, since the kernel matrix is singular to rounding."""

PRECISION = 1e-9
"""A direction that explains less than this share of what the best one does is rounding."""

CHUNK_ROWS = 512

BUDGETS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 1.0)
"""The classifier's max_gap. 1 leaves it unconstrained."""

BOUND_GAPS = tuple(step / 40 for step in range(17))
"""Up to 0.4, which is past the gap of Adult's labels."""

FLOOR_BUDGET = 0.1
"""The floor depends a little on how often a rule says yes, so it is that of a rule in mid-curve."""

N_SHUFFLES = 200
"""The mean DPV under a shuffle is then known to about 3% of itself."""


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


def exact_spectrum(
    inputs: Sequence[Array], target: Array, sensitive: Array, bandwidth: float, gamma: float
) -> Spectrum:
    """Theorem 5 with the whole kernel matrix, which is held once and factorised in place.

    Every useful direction is a combination of the kernel ridge regressions of the labels' features
    on x, so one Cholesky factor gives the span in which `Spectrum` works. The fit is on
    `inputs[0]`. The basis holds values on all the inputs' rows, so `solve` returns z.
    """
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


def tune_invariant(splits: Splits, protocol: Protocol) -> Search:
    return tune_head(_unconstrained(splits), splits, protocol)


def trace_invariant(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    embeddings = _embeddings(splits, protocol.invariant_taus)
    return score(INVARIANT, embeddings, settings["learning_rate"], splits, protocol)


def trace_fair(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    path = _path(FairClassifier, splits)
    return [measure(FAIR, gap, path.at(gap).apply(splits.test.table), splits) for gap in BUDGETS]


def trace_bound(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """The best accuracy that any predictor has on these test rows, at each gap."""
    y, groups = splits.test.y, splits.test.sensitive
    counts = np.zeros((y.max() + 1, groups.max() + 1))
    np.add.at(counts, (y, groups), 1)
    return [
        Point(splits.task, BOUND, splits.seed, gap, accuracy=float(accuracy), dpv=gap)
        for gap, accuracy in zip(BOUND_GAPS, label_bound(counts, BOUND_GAPS), strict=True)
    ]


def trace_floor(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """What the measures show once s is shuffled: KCC for an embedding, and DPV for a fair rule."""
    test, rng = splits.test, np.random.default_rng(splits.seed)
    train_z, _, z = _unconstrained(splits)
    kcc, dpv = dependence(rng.permutation(z), train_z, test), None
    if test.groups is not None:
        predicted = _path(FairClassifier, splits).at(FLOOR_BUDGET).apply(test.table)
        shuffled = (rng.permutation(predicted) for _ in range(N_SHUFFLES))
        dpv = float(np.mean([violation(each, test.groups) for each in shuffled]))
    return [Point(splits.task, FLOOR, splits.seed, 0.0, kcc=kcc, dpv=dpv)]


def trace_constant(splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
    """The best prediction without x. To lie ahead of a curve, a point must do better than this."""
    y = splits.train.y
    best = y.mean(axis=0) if y.ndim > 1 else np.bincount(y).argmax()
    point = measure(CONSTANT, 0.0, np.full_like(splits.test.y, best), splits)
    return [replace(point, kcc=0.0, dep_y=0.0, dep_s=0.0)]


def _unconstrained(splits: Splits) -> Embedding:
    return _embeddings(splits, [0.0])[0.0]


def _embeddings(splits: Splits, taus: Iterable[float]) -> dict[float, Embedding]:
    path = _path(InvariantEncoder, splits, tau=0)
    encoders = {tau: path.unprobed(tau).model for tau in taus}
    return {tau: [each.apply(rows.table) for rows in splits] for tau, each in encoders.items()}


@lru_cache(maxsize=2)  # a seed's steps share its encoder and its classifier
def _path(kind: type[Estimator[Any]], splits: Splits, **parameters: Any) -> ModelPath[Any]:
    """Pass over the training rows once, for every setting of the estimator's dial."""
    rows = fitted.Rows.of(splits.train.table, splits.train.y, splits.train.sensitive, None)
    estimator = kind().set_params(random_state=splits.seed, **parameters)
    return fitter_of(estimator).path(fitted.Batches(rows.batches))


L_METHOD, D_METHOD = SpectralMethod(LABEL, with_labels=True), SpectralMethod(DATA)
CLOSED_FORMS = (L_METHOD.method, D_METHOD.method, SpectralMethod(SPECTRAL, "linear").method)
ADDITIONS = (
    Method(INVARIANT, trace_invariant, tune_invariant),
    Method(FAIR, trace_fair, tasks=("adult",)),  # these two need discrete groups
    Method(BOUND, trace_bound, tasks=("adult",)),
    Method(FLOOR, trace_floor),
    Method(CONSTANT, trace_constant),
)
