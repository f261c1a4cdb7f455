"""Every curve of the figures: how its settings are searched, and how its points are made.

The paper's D, L and Spectral-ARL are three uses of its closed form, and ARL and HSIC train a
network. Beside them stand this project's estimators, and the bounds by which all curves are read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy
from scipy.stats.contingency import crosstab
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
from invarep.paper.evaluation import Bench, Embedding, Search, dependence, violation
from invarep.paper.points import Point
from invarep.paper.protocol import Rows, Settings, Splits, common_bandwidth, encoded, label_features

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

Solved: TypeAlias = tuple[Array, Embedding]
"""The positive eigenvalues at one tau, and a column of z for each. With none, z is zeros."""


@dataclass(frozen=True)
class Method:
    """What measures the points of a curve, after a search for its settings if it has any."""

    trace: Callable[[Bench, Settings], list[Point]]
    tune: Callable[[Bench], Search] | None = None
    needs_groups: bool = False  # which only Adult has


def tune_closed_form(bench: Bench) -> Search:
    """Search in the paper's order: the learning rate, the bandwidths, then gamma."""
    protocol = bench.protocol
    bandwidths = dict.fromkeys(["sigma_x", *_smooth_labels(bench)], protocol.bandwidths)
    grids = {"learning_rate": protocol.learning_rates, **bandwidths, "gamma": protocol.gammas}

    def embed(candidates: list[Settings]) -> list[Embedding]:
        solved = (closed_form(bench, each)(each["tau"]) for each in candidates)
        return [_leading(each, protocol.kept_share) for each in solved]

    return bench.search(START, grids, embed)


def trace_closed_form(bench: Bench, settings: Settings) -> list[Point]:
    """The theorem speaks of the kernels that were fitted, so the plane has a fit of its own."""
    protocol = bench.protocol

    def curve(settings: Settings) -> dict[float, Solved]:
        solve = closed_form(bench, settings)
        return {tau: solve(tau) for tau in protocol.taus}

    common = {name: common_bandwidth(values) for name, values in _smooth_labels(bench).items()}
    solved = curve(settings)
    refitted = curve(settings | common) if common else solved
    embeddings = {tau: _leading(each, protocol.kept_share) for tau, each in solved.items()}
    in_plane = {tau: _leading(each, protocol.plane_width) for tau, each in refitted.items()}
    points = bench.score(embeddings, settings, in_plane)
    return [replace(p, n_positive=int(np.sum(solved[p.setting][0] > 0))) for p in points]


def closed_form(bench: Bench, settings: Settings) -> Callable[[float], Solved]:
    """Fit once for every tau. L encodes y and s too; Spectral-ARL has linear kernels on them."""
    train = bench.splits.train
    tables = [_with_labels(rows) if bench.method == "L" else rows.table for rows in bench.splits]
    kernel: LabelKernel = "linear" if bench.method == "Spectral-ARL" else "gaussian"
    # One-hot groups would make the linear kernel the Gaussian one over again. So it gets the
    # indicators of race and of sex, and is blind to how they interact.
    s = train.s if kernel == "linear" else train.sensitive
    if bench.protocol.n_features is None:
        spectrum = exact_spectrum(
            [encoded(table, tables[0]) for table in tables],
            label_features(train.y, kernel, settings["sigma_y"]),
            label_features(s, kernel, settings["sigma_s"]),
            settings["sigma_x"],
            settings["gamma"],
        )

        def solve_exactly(tau: float) -> Solved:
            values, z = spectrum.solve(tau)
            ends = np.cumsum([table.height for table in tables[:-1]])
            return values, np.split(z if z.size else np.zeros((len(z), 1)), ends)

        return solve_exactly

    encoder = KernelEncoder(
        kernel="gaussian",
        n_features=bench.protocol.n_features,
        bandwidth=settings["sigma_x"],
        regularization=settings["gamma"],
        target_kernel=kernel,
        target_bandwidth=settings["sigma_y"],
        sensitive_kernel=kernel,
        sensitive_bandwidth=settings["sigma_s"],
        sensitive_type="categorical" if s.ndim == 1 else "continuous",
        random_state=bench.splits.seed,
    ).fit(tables[0], train.y, sensitive_features=s)

    def solve(tau: float) -> Solved:
        at_tau = encoder.with_tau(tau)
        return at_tau.eigenvalues_, [at_tau.transform(table) for table in tables]

    return solve


def _leading(solved: Solved, n_components: int | float | None) -> Embedding:
    values, z = solved
    return [part[:, : max(dimension(values, n_components), 1)] for part in z]


def _smooth_labels(bench: Bench) -> dict[str, Array]:
    """A linear kernel has no bandwidth, and on categories every bandwidth gives one kernel."""
    labels = {"sigma_y": bench.splits.train.y, "sigma_s": bench.splits.train.sensitive}
    is_gaussian = bench.method != "Spectral-ARL"
    return {name: values for name, values in labels.items() if is_gaussian and values.ndim > 1}


def _with_labels(rows: Rows) -> pl.DataFrame:
    table = rows.table
    for prefix, values in (("y_", rows.y), ("s_", rows.sensitive)):
        labels = pl.DataFrame(values).cast(pl.String if values.ndim == 1 else pl.Float64)
        table = table.hstack(labels.select(pl.all().name.prefix(prefix)))
    return table


def exact_spectrum(
    inputs: Sequence[Array], target: Array, sensitive: Array, bandwidth: float, gamma: float
) -> Spectrum:
    """Theorem 5 with the whole kernel matrix, which is held once and factorised in place.

    Every useful direction is a combination of the kernel ridge regressions of the labels' features
    on x, so one Cholesky factor gives the span in which `Spectrum` works. The fit is on
    `inputs[0]`. The basis holds values on all the inputs' rows, so `solve` returns z.
    `KernelEncoder(kernel="exact")` gives the same z, but takes ten times as long on 3,000 rows,
    and refuses as many as Adult has.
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


def tune_network(bench: Bench) -> Search:
    """Choose the encoder's settings by the trade-off that it reaches, then the head's rate."""
    protocol, rates = bench.protocol, bench.protocol.learning_rates
    steps = {"adversary_steps": protocol.adversary_steps} if bench.method == "ARL" else {}
    grids = {"game_rate": rates, "width": protocol.widths, **steps, "learning_rate": rates}
    return bench.search(
        {name: grid[0] for name, grid in grids.items()}, grids, partial(_trained, bench)
    )


def trace_network(bench: Bench, settings: Settings) -> list[Point]:
    taus, plane_width = bench.protocol.taus, bench.protocol.plane_width

    def curve(width: float) -> dict[float, Embedding]:
        members = [{**settings, "tau": tau, "width": width} for tau in taus]
        return dict(zip(taus, _trained(bench, members), strict=True))

    in_plane = curve(plane_width) if settings["width"] < plane_width else None
    return bench.score(curve(settings["width"]), settings, in_plane)


def _trained(bench: Bench, candidates: list[Settings]) -> list[Embedding]:
    """Networks of one shape are trained together."""
    from invarep.paper.networks import fit_encoders

    stacks = groupby(candidates, lambda each: (each["width"], each.get("adversary_steps")))
    return [z for _, own in stacks for z in fit_encoders(list(own), bench.splits, bench.protocol)]


def tune_invariant(bench: Bench) -> Search:
    return bench.tune_head(_invariant(bench.splits, 0.0))


def trace_invariant(bench: Bench, settings: Settings) -> list[Point]:
    taus = bench.protocol.invariant_taus
    return bench.score({tau: _invariant(bench.splits, tau) for tau in taus}, settings)


def trace_fair(bench: Bench, settings: Settings) -> list[Point]:
    return [bench.point(gap, _fair(bench.splits, gap)) for gap in BUDGETS]


def trace_bound(bench: Bench, settings: Settings) -> list[Point]:
    """The best accuracy that any predictor has on these test rows, at each gap."""
    counts = crosstab(bench.splits.test.y, bench.splits.test.sensitive).count
    bounds = zip(BOUND_GAPS, label_bound(counts, BOUND_GAPS), strict=True)
    return [bench.point(gap, accuracy=float(accuracy), dpv=gap) for gap, accuracy in bounds]


def trace_floor(bench: Bench, settings: Settings) -> list[Point]:
    """What the measures show once s is shuffled: KCC for an embedding, and DPV for a fair rule."""
    test, rng = bench.splits.test, np.random.default_rng(bench.splits.seed)
    train_z, _, z = _invariant(bench.splits, 0.0)
    kcc, dpv = dependence(rng.permutation(z), train_z, test), None
    if test.groups is not None:
        predicted = _fair(bench.splits, FLOOR_BUDGET)
        shuffled = (rng.permutation(predicted) for _ in range(N_SHUFFLES))
        dpv = float(np.mean([violation(each, test.groups) for each in shuffled]))
    return [bench.point(0, kcc=kcc, dpv=dpv)]


def trace_constant(bench: Bench, settings: Settings) -> list[Point]:
    """The best prediction without x. To lie ahead of a curve, a point must do better than this."""
    y = bench.splits.train.y
    best = y.mean(axis=0) if y.ndim > 1 else np.bincount(y).argmax()
    return [bench.point(0, np.full_like(bench.splits.test.y, best), kcc=0.0, dep_y=0.0, dep_s=0.0)]


def _invariant(splits: Splits, tau: float) -> Embedding:
    encoder = _path(InvariantEncoder, splits, tau=0).unprobed(tau).model
    return [encoder.apply(rows.table) for rows in splits]


def _fair(splits: Splits, max_gap: float) -> Array:
    return _path(FairClassifier, splits).at(max_gap).apply(splits.test.table)


@lru_cache(maxsize=2)  # a seed's steps share its encoder and its classifier
def _path(kind: type[Estimator[Any]], splits: Splits, **parameters: Any) -> ModelPath[Any]:
    """Pass over the training rows once, for every setting of the estimator's dial."""
    rows = fitted.Rows.of(splits.train.table, splits.train.y, splits.train.sensitive, None)
    estimator = kind().set_params(random_state=splits.seed, **parameters)
    return fitter_of(estimator).path(fitted.Batches(rows.batches))


METHODS = {
    **dict.fromkeys(("L", "D", "Spectral-ARL"), Method(trace_closed_form, tune_closed_form)),
    **dict.fromkeys(("ARL", "HSIC"), Method(trace_network, tune_network)),
    "InvariantEncoder": Method(trace_invariant, tune_invariant),
    "FairClassifier": Method(trace_fair, needs_groups=True),
    "Label-space bound": Method(trace_bound, needs_groups=True),
    "Noise floor": Method(trace_floor),
    "Constant": Method(trace_constant),
}
