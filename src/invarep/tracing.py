"""Tracing a frontier: split the rows, fit one path, and run the loop for its kind of model."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from sklearn.base import clone

from invarep._errors import InputError, check_count, warn
from invarep._typing import Array, Data, WeightType
from invarep.data.frames import as_column, as_frame, check_aligned, check_lengths, is_frame
from invarep.data.rows import Batches, Rows, Source, Survey
from invarep.estimators.base import Estimator, fitted, fitter_of, screened_path
from invarep.fit.settings import draw_seed
from invarep.frontier.comparison import Compare, constant_utility, judge, label_bound
from invarep.frontier.encoders import trace_encoders
from invarep.frontier.grids import Progress
from invarep.frontier.holdout import Holdout, survey_of
from invarep.frontier.predictors import trace_predictors
from invarep.frontier.tradeoff import Curve, Point, Tradeoff, Verdict, choose
from invarep.kernel.arrays import serial_blas
from invarep.report.page import render
from invarep.report.plots import SIZE, chart_of, draw_frontier
from invarep.report.tables import frontier_dict, frontier_frame, frontier_text

UNLABELLED = (
    "They count in the groups' gaps. The models learn from the others, which may be unlike them."
)


@dataclass(frozen=True, repr=False, eq=False)
class Frontier:
    """What invariance costs along an estimator's dial. Made by `trace_frontier`.

    Attributes
    ----------
    points : tuple of Point
        The estimator's curve, least constrained first. Each has `setting`, `utility`, `gap`, their
        95% intervals, `noise_floor`, `dependence`, and an `audit` with the group tables, all from
        the test rows. A classifier's has `ratio`, `auc`, `bad_rate`, `drivers` and `swaps` too, and
        a scorecard's its `card`. An encoder's has `n_components` and `leakage`, and an eraser's
        also `neighbors_kept`.
    curves : tuple of Curve
        That curve, then one for each compared model, with `name` and `points`.
    verdicts : tuple of Verdict
        For each compared model, whether one exists that is as accurate with a smaller gap.
    """

    points: tuple[Point, ...]
    curves: tuple[Curve, ...]
    verdicts: tuple[Verdict, ...]
    _tradeoff: Tradeoff
    _estimators: tuple[Estimator[Any], ...]

    def best(
        self,
        max_gap: float | None = None,
        *,
        min_ratio: float | None = None,
        max_leakage: float | None = None,
    ) -> Any:
        """Return the fitted estimator with the best validation utility within the limits given.

        A model that was fitted to a budget qualifies if that is as strict as asked, unless the
        validation rows refute it. Any other qualifies if its validation gap is within `max_gap`
        once the noise floor is allowed for. Along `tau`, an eraser or an encoder without a target
        must also hide the attribute about as well as any point does. Where some outcomes are
        missing, a classifier's accuracy is not known, and the loosest budget that qualifies is
        taken. The estimator was fitted on the training rows alone, so its point's test figures
        hold for it.

        Parameters
        ----------
        max_gap : float, optional
        min_ratio : float, optional
            For a frontier that runs along `min_ratio`.
        max_leakage : float, optional
            For a frontier that runs along `max_leakage`. By default the estimator's own.

        Raises
        ------
        InputError
            If no point qualifies.
        """
        place = choose(
            self._tradeoff, max_leakage=max_leakage, min_ratio=min_ratio, max_gap=max_gap
        )
        for note in self.points[place].notes:
            warn(note)
        return copy(self._estimators[place])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the frontier on `ax`, or on a new pyplot figure, and return the axes."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
        draw_frontier(ax, self._tradeoff)
        return ax

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of frontier.json."""
        return frontier_dict(self._tradeoff)

    def to_frame(self) -> pl.DataFrame:
        """Return the contents of frontier.csv: one row for each point of each curve."""
        return frontier_frame(self._tradeoff)

    def __repr__(self) -> str:
        return frontier_text(self._tradeoff)

    def _repr_html_(self) -> str:
        """With no script, and no style that could reach the rest of the notebook."""
        return render("notebook.html", tradeoff=self._tradeoff, chart=chart_of(self._tradeoff))


def trace_frontier(
    estimator: Estimator[Any],
    X: Data,
    y: Data = None,
    *,
    sensitive_features: Data,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    subjects: Data = None,
    compare: Mapping[str, Data] | None = None,
    n_points: int | None = None,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    test_rows: Data = None,
    random_state: Any = 0,
) -> Frontier:
    """Measure utility against the gap at every setting of an estimator's dial, from one fit.

    The rows are split three ways. The estimator learns from the training rows, `Frontier.best`
    chooses on the validation rows, and every figure shown is from the test rows.

    Parameters
    ----------
    estimator : one of invarep's estimators
        Its `min_ratio` or `tau` if it has one, or else its `max_gap` or `max_leakage`, is varied,
        and its other parameters are kept. It is left as it is.
        An encoder is scored by a linear model that is fitted on the validation rows' z.
    X, y, sensitive_features, sample_weight, weight_type, subjects
        As for the estimator's `fit`, except that a single target may be missing in some rows.
        Those count in the groups' rates and in a classifier's budget, and make accuracy a range.
        A subject's rows stay on one side of the split, and intervals go by subject. The people
        of a row of counts are split one by one.
    compare : mapping from name to array-like of shape (n_rows,), optional
        Other models' predictions, which may be missing in some rows. With two classes, a bare
        score is drawn across its cutoffs. A model that was trained on these rows will look better
        than it is.
    n_points : int, optional
        By default 25 for a predictor, 8 for an encoder and 5 for an eraser. Budgets that give the
        same model count once, and the curve ends where none keeps the budget, so there may be
        fewer.
    validation_size, test_size : float or int, default=0.2
        A number of rows, or a share of them. A share is cut down to 100,000 rows, or fewer for a
        table of over 100 columns.
    test_rows : Boolean array-like of shape (n_rows,), optional
        The rows to test on, such as the latest year's, in place of a random `test_size`.
    random_state : int, default=0
        Seeds the split, the noise floors and the probes.

    Returns
    -------
    Frontier

    Examples
    --------
    >>> from invarep import FairClassifier
    >>> from invarep.datasets import make_lending
    >>> loans = make_lending(5000)
    >>> frontier = trace_frontier(
    ...     FairClassifier(), loans.X, loans.y, sensitive_features=loans.sensitive_features
    ... )
    >>> frontier.best(max_gap=0.05).max_gap <= 0.05
    True
    """
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"estimator cannot be {estimator!r}. Pass an instance of one of invarep's estimators, "
            "such as FairClassifier(). Any other model's predictions go under compare."
        )
    paired = {"sensitive_features": sensitive_features, "compare": compare, "test_rows": test_rows}
    check_aligned(X=X, y=y, sample_weight=sample_weight, subjects=subjects, **paired)
    rows = fitter_of(estimator).rows(
        X, y, sensitive_features, sample_weight, subjects=subjects, weight_type=weight_type
    )
    rows = rows.on_cpu()
    if n_points is not None:
        check_count("n_points", n_points, least=2)
    tradeoff, estimators = trace(
        estimator,
        Batches(rows.batches),
        compare=_by_position(compare, rows),
        n_points=n_points,
        sizes=(_size("validation_size", validation_size), _size("test_size", test_size)),
        test_rows=None if test_rows is None else _marked(test_rows, rows),
        random_state=random_state,
    )
    return Frontier(tradeoff.points, tradeoff.curves, tradeoff.verdicts, tradeoff, estimators)


@serial_blas()
def trace(
    estimator: Estimator[Any],
    source: Source,
    *,
    compare: Compare | None = None,
    n_points: int | None = None,
    sizes: tuple[float, float] = (0.2, 0.2),
    test_rows: Array | None = None,
    random_state: Any = 0,
    survey: Survey | None = None,
    progress: Progress = lambda done, total: None,
) -> tuple[Tradeoff, tuple[Estimator[Any], ...]]:
    """Return what was measured, and the fitted estimator at each point of the main curve.

    This makes one pass over `source`, unless `survey` is its `survey_of`, and more only if the rows
    are too many to be kept. `sizes` are of the validation and the test, and `test_rows` positions.
    """
    fitter, seed = fitter_of(estimator), draw_seed(random_state)
    estimator = clone(estimator)  # so that nothing of an earlier fit is handed on
    settings, source = fitter.settings, source.where(Rows.weighted)
    target, sensitive = settings.target_type, settings.sensitive_type
    survey = survey or source.reduce(
        partial(survey_of, seed=seed, target_type=target, sensitive_type=sensitive, sizes=sizes)
    )
    has_one_target = (y := survey.sample.rows.y) is not None and y.width == 1
    survey.check_complete(settings.allow_missing_sensitive, allow_missing_y=has_one_target)
    holdout = Holdout.of(source, survey, sizes, seed, test_rows)
    training, notes = holdout.training, holdout.notes
    if (n_missing := survey.missing[0]) and fitter.kind.task == "classifier":
        estimator.set_params(allow_missing_target=True)  # and the fit says what it makes of them
        fitter = replace(fitter, settings=replace(settings, allow_missing_target=True))
    elif n_missing:
        training = training.where(Rows.with_outcome)
        have = "has" if n_missing == 1 else "have"
        notes += (f"{n_missing:,} of the {survey.n_rows:,} rows {have} no outcome. {UNLABELLED}",)
    for note in notes:
        warn(note)

    path = screened_path(fitter, training, is_linked=True)
    validation, test = holdout.measuring(path)
    loop = trace_predictors if test.budgeted else trace_encoders
    points, models, compared, ending = loop(validation, test, compare, n_points, progress)

    main = Curve(fitter.name, "frontier", test.n_rows, tuple(points))
    curves, along = (main, *(other.curve for other in compared)), [p.setting for p in points]
    own = along[0] if settings.setting is None else settings.setting
    tradeoff = Tradeoff(
        task=path.task,
        dial=settings.dial,
        setting=own,
        criterion=settings.criterion,
        gap_name=test.auditor.gap_name,
        utility_name=test.utility_name,
        constant_utility=constant_utility(points[0], test),
        favorable_label=points[0].audit and points[0].audit.favorable_label,
        selection_rate=test.selection_rate,
        confidence=test.budgeted.confidence if test.budgeted else None,
        n_train=path.table.n_rows,
        n_validation=validation.n_rows,
        n_test=test.n_rows,
        chosen=along.index(own) if own in along else len(along) - 1,
        curves=curves,
        bound=label_bound(curves, test),
        verdicts=tuple(judge(other, validation, test) for other in compared if test.budgeted),
        notes=(*notes, *test.auditor.notes, *filter(None, [ending])),
    )
    pairs = zip(models, along, strict=True)
    return tradeoff, tuple(fitted(estimator, model, **{settings.dial: at}) for model, at in pairs)


def _by_position(compare: Data, rows: Rows) -> Compare | None:
    if compare is None or (isinstance(compare, Mapping) and not compare):
        return None
    if not (isinstance(compare, Mapping) or is_frame(compare)):
        raise InputError("compare must name each model, as in compare={'current': predictions}.")
    frame = as_frame(dict(compare) if isinstance(compare, Mapping) else compare, "compare")
    check_lengths(X=rows, compare=frame)
    return lambda positions: frame[positions]


def _size(name: str, size: Any) -> float:
    is_count = isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 1
    if not (is_count or (isinstance(size, Real) and 0 < float(size) < 1)):
        raise InputError(f"{name} cannot be {size!r}. Give a share below 1, or a number of rows.")
    return size


def _marked(test_rows: Data, rows: Rows) -> Array:
    """The positions of those that count."""
    mask = as_column(test_rows, "test_rows")
    if mask.dtype != pl.Boolean or mask.has_nulls():
        raise InputError("test_rows must be True or False in every row, as year >= 2024 is.")
    check_lengths(X=rows, test_rows=mask)
    return np.flatnonzero(mask.to_numpy() & (rows.weight_array() > 0))
