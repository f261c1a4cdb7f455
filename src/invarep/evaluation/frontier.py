"""Tracing an estimator's dial on rows that it has not seen."""

from collections.abc import Callable, Mapping
from typing import Any

from invarep._typing import Array, Data
from invarep.estimators.base import Estimator
from invarep.evaluation.tradeoff import Tradeoff
from invarep.tables.rows import Source


def trace(
    estimator: Estimator[Any],
    source: Source,
    *,
    compare: Callable[[Array], Mapping[str, Data] | Data] | None = None,
    n_points: int | None = None,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    random_state: Any = 0,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Tradeoff, tuple[Estimator[Any], ...]]:
    """Return what was measured, and the fitted estimator at each point of the main curve.

    This makes three passes over `source`. `compare` is called once, with the ascending positions
    of the held-out rows, and returns a frame or a dict with one column for each compared model:
    labels, a bare score, or booleans (a condition), any of which may be missing. Scores and
    booleans are oriented on the validation rows. `progress` is told the points done and in all.
    The estimator's own `max_gap` or `tau` is the point that the report opens with.
    """
    raise NotImplementedError
