"""One setting of an estimator's dial, tried on the validation rows."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from invarep._errors import InvarepWarning
from invarep._typing import Array
from invarep.evaluation.frontier.tradeoff import Point
from invarep.metrics.intervals import Estimate, Gap
from invarep.models.leakage import Leakage


@dataclass(frozen=True)
class Trial:
    setting: float
    model: Any
    notes: tuple[str, ...]  # what its fit warned of
    fingerprint: int  # equal for equal outputs
    utility: float
    gap: Gap
    on_test: Callable[[Array], Point]  # from its output on the test rows; the setting is left at 0

    @property
    def leakage(self) -> Estimate | None:
        """What the fit's own probes found, if it has any: from 0 at chance to 1."""
        found = getattr(self.model, "leakage", None)
        return strength(found) if found and found.probes else None

    @property
    def exposure(self) -> float:
        """How much of the attribute shows, by the best figure at hand."""
        return (self.leakage or self.gap).value


def strength(found: Leakage) -> Estimate:
    """The strongest probe's figure on one scale for any kind of attribute: 2 AUC - 1, or rho."""
    best = found.probes[0]
    if best.auc is not None and found.auc_interval:
        low, high = found.auc_interval
        return Estimate(best.strength, (2 * low - 1, 2 * high - 1))
    assert found.rank_correlation_interval
    return Estimate(best.strength, found.rank_correlation_interval)


@contextmanager
def noting() -> Iterator[list[str]]:
    """Yield a list that, after the block, holds invarep's warnings. Others are passed on."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InvarepWarning)
        yield notes
    for found in caught:
        if not isinstance(found.message, InvarepWarning):
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
        elif found.message.args[0] not in notes:
            notes.append(found.message.args[0])
