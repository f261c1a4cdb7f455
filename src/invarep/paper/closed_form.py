"""Curves D and L and Spectral-ARL: three uses of the closed form."""

from dataclasses import dataclass, replace
from functools import cache

import polars as pl

from invarep.core.kernels import LabelKernel
from invarep.estimators.kernel_encoder import KernelEncoder
from invarep.paper.points import DATA, LABEL, SPECTRAL, Point
from invarep.paper.protocol import KEPT_SHARE, PENALTY_TAU, Protocol
from invarep.paper.scoring import Embedding, score, try_out
from invarep.paper.search import Candidate, Search, Settings, Stage, search
from invarep.paper.splits import Rows, Splits
from invarep.paper.steps import Method

START = {"sigma_x": 1.0, "sigma_y": 1.0, "sigma_s": 1.0, "gamma": 1e-4}
"""Where the paper starts its search."""


@dataclass(frozen=True)
class SpectralMethod:
    name: str
    label_kernel: LabelKernel = "gaussian"
    on_labels: bool = False  # encode v = (y, s) in place of x

    @property
    def method(self) -> Method:
        return Method(self.name, self.trace, self.tune)

    def tune(self, splits: Splits, protocol: Protocol) -> Search:
        """Search in the paper's order: the learning rate, the bandwidths, then gamma."""

        @cache
        def embed(tau: float, *values: float) -> Embedding:
            settings = dict(zip(START, values, strict=True))
            return self._embed(self._fit(splits, protocol, settings).with_tau(tau), splits)

        def attempt(candidates: list[Settings]) -> list[Candidate]:
            embeddings = [embed(*(each[name] for name in ("tau", *START))) for each in candidates]
            return try_out(embeddings, candidates, splits, protocol)

        stages = [
            Stage("learning_rate", protocol.learning_rates),
            Stage("sigma_x", protocol.bandwidths),
        ]
        # A linear kernel has no bandwidth, and on categories every bandwidth gives one kernel.
        if self.label_kernel == "gaussian" and splits.train.y.ndim > 1:
            stages.append(Stage("sigma_y", protocol.bandwidths))
        if self.label_kernel == "gaussian" and splits.train.groups is None:
            stages.append(Stage("sigma_s", protocol.bandwidths, "trade_off", PENALTY_TAU))
        return search(START, [*stages, Stage("gamma", protocol.gammas)], attempt)

    def trace(self, splits: Splits, protocol: Protocol, settings: Settings) -> list[Point]:
        leading = self._fit(splits, protocol, settings)
        embeddings = {tau: self._embed(leading.with_tau(tau), splits) for tau in protocol.taus}
        points = score(self.name, embeddings, settings["learning_rate"], splits, protocol)
        whole = self._fit(splits, protocol, settings, n_components=None)
        return [
            replace(point, n_positive=int(sum(whole.with_tau(point.setting).eigenvalues_ > 0)))
            for point in points
        ]

    def _embed(self, encoder: KernelEncoder, splits: Splits) -> Embedding:
        return [encoder.transform(self._inputs(rows)) for rows in splits]

    def _fit(
        self,
        splits: Splits,
        protocol: Protocol,
        settings: Settings,
        n_components: float | None = KEPT_SHARE,
    ) -> KernelEncoder:
        train = splits.train
        # One-hot groups would make the linear kernel the Gaussian one over again. So it gets the
        # indicators of race and of sex, and is blind to how they interact.
        s = train.s if self.label_kernel == "linear" else train.sensitive
        return KernelEncoder(
            n_components=n_components,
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
        ).fit(self._inputs(train), train.y, sensitive_features=s)

    def _inputs(self, rows: Rows) -> pl.DataFrame:
        if not self.on_labels:
            return rows.table
        y, s = (
            pl.DataFrame(values).cast(pl.String if values.ndim == 1 else pl.Float64)
            for values in (rows.y, rows.sensitive)
        )
        return y.select(pl.all().name.prefix("y_")).hstack(s)


METHODS = (
    SpectralMethod(LABEL, on_labels=True).method,
    SpectralMethod(DATA).method,
    SpectralMethod(SPECTRAL, label_kernel="linear").method,
)
