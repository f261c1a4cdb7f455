"""One setting of an estimator's dial, tried on the validation rows."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from invarep._errors import InvarepWarning
from invarep._typing import Array
from invarep.estimators.base import Estimator
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.tradeoff import Point
from invarep.metrics.intervals import Gap


@dataclass(frozen=True)
class Score:
    """How an estimator's output fares on the validation rows."""

    utility: float
    gap: Gap
    on_test: Callable[[Array], Point]  # from its output on the test rows; the setting is left at 0


@dataclass(frozen=True)
class Trial:
    setting: float
    fitted: Estimator[Any]
    score: Score
    fingerprint: int  # equal for equal outputs
    notes: tuple[str, ...]

    @property
    def gap(self) -> float:
        return self.score.gap.value


def audited_point(audit: Audit, setting: float = 0.0) -> Point:
    return Point(
        setting=setting,
        utility=audit.utility,
        utility_interval=audit.utility_interval,
        gap=audit.gap,
        gap_interval=audit.gap_interval,
        noise_floor=audit.noise_floor,
        audit=audit,
    )


@contextmanager
def noting() -> Iterator[list[str]]:
    """Yield a list that, after the block, holds invarep's warnings. Others are passed on."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InvarepWarning)
        yield notes
    for found in caught:
        if not issubclass(found.category, InvarepWarning):
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
        elif str(found.message) not in notes:
            notes.append(str(found.message))
