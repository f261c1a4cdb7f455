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


@dataclass(frozen=True)
class Trial:
    setting: float
    model: Any
    notes: tuple[str, ...]  # what its fit warned of
    fingerprint: int  # equal for equal outputs
    utility: float
    gap: Gap
    on_test: Callable[[Array], Point]  # from its output on the test rows; the setting is left at 0
    leakage: Estimate | None  # where no target says what is worth keeping

    @property
    def exposure(self) -> float:
        """How much of the attribute shows, by the best figure at hand."""
        return (self.leakage or self.gap).value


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
