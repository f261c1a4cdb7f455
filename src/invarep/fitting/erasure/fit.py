"""From the statistics of some rows to their erasure at any tau."""

from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.core.erasure.chain import Chain
from invarep.core.erasure.gaussian import GaussianTransport
from invarep.core.erasure.linear import Covariation, LinearErasure
from invarep.core.erasure.sample import CellSample, independent_rows
from invarep.core.moments import Moments
from invarep.fitting.erasure.plan import ErasurePlan, ErasureSums
from invarep.fitting.statistics import Statistics
from invarep.models.eraser import Erasure


class ErasureFit:
    """Each part is fitted when a setting first needs it."""

    def __init__(self, statistics: Statistics) -> None:
        assert isinstance(statistics.plan, ErasurePlan)
        assert isinstance(statistics.sums, ErasureSums)
        self.statistics, self.plan, self.sums = statistics, statistics.plan, statistics.sums

    def at(self, tau: float) -> Erasure:
        """X itself at 0, the linear erasure at 0.5 and the chain at 1, with lines in between."""
        schema, groups = self.plan.schema, self.plan.groups
        if groups is None:
            return Erasure(schema, 0.0, self._linear, float(tau))
        if tau <= 0.5:
            return Erasure(schema, 0.0, self._linear, 2.0 * tau)
        return Erasure(schema, 0.0, self._linear, 2.0 - 2 * tau, self._chain, groups)

    def without(self, held_out: Array) -> "ErasureFit":
        """The fit to all rows but those marked in the sample."""
        rows = self.statistics.sample.rows
        sums = self.sums.without(self.plan.measure(rows[held_out]), rows[~held_out])
        return ErasureFit(Statistics(self.plan, sums))

    @cached_property
    def _linear(self) -> LinearErasure:
        """Within classes, each has its own directions, and erasing all would erase the classes."""
        covariation = self._covariation
        return covariation.worthwhile() if self.plan.labels.by_class else covariation.leace()

    @cached_property
    def _chain(self) -> Chain:
        plan, sample, halves = self.plan, self.statistics.sample, self.sums.halves
        pairs = list(zip(halves[::2], halves[1::2], strict=True))
        gaussian = GaussianTransport.of(pairs, plan.classes, self._covariation.n_rows)
        rows = CellSample(
            z=sample.x[:].astype(np.float32),
            weights=(sample.shares * len(sample.rows)).astype(np.float32),
            cells=plan.cells(sample.rows),
            subjects=sample.subjects,
            in_first_half=plan.in_first_half(sample.rows),
            labels=(self.statistics.centred_labels() @ self._whitening).astype(np.float32),
            classes=plan.classes,
        )
        rng = np.random.default_rng(plan.settings.seed)
        return Chain.fit(gaussian, self._covariation.significant(), rows, rng)

    @cached_property
    def _covariation(self) -> Covariation:
        statistics, sample, d = self.statistics, self.statistics.sample, self.plan.schema.width
        total = statistics.total
        x = Moments(total.weight, total.mean[:d], total.scatter[:d, :d])
        if np.any(sample.copies > 1):  # the weights are counts
            n_rows = total.weight
        else:
            worth = independent_rows(sample.weights, sample.subjects, sample.cells)
            n_rows = statistics.n_rows * worth / len(sample.rows)
        return Covariation(x, statistics.cross_covariance @ self._whitening, n_rows)

    @cached_property
    def _whitening(self) -> Array:
        """From the raw label columns to the attribute's, centred within classes and whitened."""
        labels, contrast = slice(self.plan.schema.width, None), self.statistics.sensitive_contrast
        covariance = contrast.T @ self.statistics.total.covariance(labels, labels) @ contrast
        variances, axes = np.linalg.eigh(covariance)
        kept = variances > 1e-12 * variances.max(initial=0)
        return contrast @ axes[:, kept] / np.sqrt(variances[kept])
