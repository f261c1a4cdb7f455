"""Curves D and L and Spectral-ARL: three uses of the closed form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
import polars as pl

from invarep._typing import Array
from invarep.core.kernels import LabelKernel
from invarep.estimators.kernel_encoder import KernelEncoder
from invarep.paper.exact import exact_spectrum
from invarep.paper.labels import common_bandwidth, label_features
from invarep.paper.points import DATA, LABEL, SPECTRAL, Point
from invarep.paper.protocol import PENALTY_TAU, Protocol
from invarep.paper.scoring import Embedding, score, try_out
from invarep.paper.search import Candidate, Search, Settings, Stage, search
from invarep.paper.splits import Rows, Splits, encoded
from invarep.paper.steps import Method

START = {"sigma_x": 1.0, "sigma_y": 1.0, "sigma_s": 1.0, "gamma": 1e-4}
"""Where the paper starts its search."""

Solution: TypeAlias = Callable[[float, float | None], Embedding]
"""z at a tau, with a share of the eigenvalues or all the positive ones. Without any, zeros."""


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
            return self.solve(splits, protocol, settings)(tau, protocol.kept_share)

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
        """The theorem speaks of the kernels that were fitted, so the plane gets a fit with its."""
        solution = self.solve(splits, protocol, settings)
        common = {name: common_bandwidth(v) for name, v in self._smooth_labels(splits).items()}
        refitted = self.solve(splits, protocol, {**settings, **common}) if common else solution
        embeddings = {tau: solution(tau, protocol.kept_share) for tau in protocol.taus}
        in_plane = {
            tau: [z[:, : protocol.plane_width] for z in refitted(tau, None)] for tau in embeddings
        }
        points = score(self.name, embeddings, settings["learning_rate"], splits, protocol, in_plane)
        return [
            replace(point, n_positive=int(solution(point.setting, None)[0].any(axis=0).sum()))
            for point in points
        ]

    def solve(self, splits: Splits, protocol: Protocol, settings: Settings) -> Solution:
        train, tables = splits.train, [self._inputs(rows) for rows in splits]
        # One-hot groups would make the linear kernel the Gaussian one over again. So it gets the
        # indicators of race and of sex, and is blind to how they interact.
        s = train.s if self.label_kernel == "linear" else train.sensitive
        if protocol.n_features is None:
            return self._solve_exactly(tables, train.y, s, settings)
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
        return lambda tau, share: list(
            map(encoder.set_params(n_components=share).with_tau(tau).transform, tables)
        )

    def _solve_exactly(
        self, tables: list[pl.DataFrame], y: Array, s: Array, settings: Settings
    ) -> Solution:
        spectrum = exact_spectrum(
            [encoded(table, tables[0]) for table in tables],
            label_features(y, self.label_kernel, settings["sigma_y"]),
            label_features(s, self.label_kernel, settings["sigma_s"]),
            settings["sigma_x"],
            settings["gamma"],
        )

        @cache
        def solution(tau: float, share: float | None) -> Embedding:
            z = spectrum.solve(tau, share)[1]
            z = z if z.size else np.zeros((len(z), 1))
            return np.split(z, np.cumsum([table.height for table in tables[:-1]]))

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
