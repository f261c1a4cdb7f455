"""How much of a sensitive attribute can be read from anyone's representation."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from invarep._errors import FEWEST_ROWS, Argument, InputError, check_count, listing, warn
from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, check_complete, check_lengths, warn_if_reordered
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_index
from invarep.data.rows import subject_keys
from invarep.metrics.variables import (
    class_codes,
    complete_column,
    distinct_labels,
    relative_weights,
)
from invarep.models.leakage import RELATED_ROWS, Leakage
from invarep.probing.prober import Prober, Representation
from invarep.probing.probes import PROBES
from invarep.probing.screening import level_codes


def leakage(
    Z: Data,
    *,
    sensitive_features: Data,
    y: Data = None,
    subjects: Data = None,
    sample_weight: Data = None,
    fitted_rows: Data = None,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = MIN_GROUP_SIZE,
    max_rows: int = 20_000,
    random_state: int = 0,
) -> Leakage:
    """Try to read the sensitive attribute from Z with six kinds of probe.

    They are linear, two Gaussian kernels, nearest neighbours, boosted trees and an MLP. Each is
    scored on rows that it did not learn from, and the strongest counts. Scores at chance are
    evidence, not a proof of privacy. Pass rows that the encoder has not seen, or mark the others.

    Parameters
    ----------
    Z : array-like of shape (n_rows,) or (n_rows, n_components)
        Text columns are one-hot encoded, so raw features can serve as a control.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        Each column is probed, and so is the intersection of the categorical ones.
    y : array-like of shape (n_rows,), optional
        Class labels, for the conditional criteria.
    subjects : array-like of shape (n_rows,), optional
        Whose rows they are. A probe never learns from a subject that it is scored on.
    sample_weight : array-like of shape (n_rows,), optional
    fitted_rows : array-like of bool of shape (n_rows,), optional
        Marks the rows that the encoder was fitted on. Whoever receives z often holds them, so the
        probes learn from them too, and are scored on the other rows alone.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Probe all rows together, each class apart, or the favourable class alone.
    favorable_label : label, optional
        By default the last class in sorted order.
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
    min_group_size : int, default=30
        Smaller groups are not probed, with a warning. At least 10.
    max_rows : int, default=20000
        Of more new rows, or fitted ones, a sample keeps the shares of the groups and classes.
    random_state : int, default=0

    Returns
    -------
    Leakage

    Examples
    --------
    >>> import numpy as np
    >>> s = np.arange(600) % 2
    >>> z = np.random.default_rng(0).normal(scale=1 + 4 * s)  # equal means, different spreads
    >>> leakage(z, sensitive_features=s).auc > 0.8
    True
    """
    _check_sizes(min_group_size, max_rows)
    columns = {"y": y, "subjects": subjects, "fitted_rows": fitted_rows}
    warn_if_reordered(
        Z=Z, sensitive_features=sensitive_features, sample_weight=sample_weight, **columns
    )
    frame, s = as_frame(Z, "Z"), as_frame(sensitive_features, "sensitive_features")
    check_lengths(Z=frame, sensitive_features=s, **columns)
    check_complete(frame, "Z")
    n_rows = frame.height
    classes, strata = _strata(y, n_rows, criterion_named(criterion), favorable_label)
    keys = np.arange(n_rows) if subjects is None else subject_keys(subjects)
    rows = Representation(
        z=_matrix(frame),
        s=s,
        strata=strata,
        subjects=np.unique(keys, return_inverse=True)[1],
        weights=relative_weights(sample_weight, n_rows),
        fitted=_mask(fitted_rows, n_rows),
    )
    continuous = continuous_columns(s, sensitive_type)
    prober = Prober(PROBES, criterion, classes, continuous, min_group_size, random_state)
    found = prober.measure(rows, max_rows, kernel_measures=True)
    enough = f"{min_group_size:,} new rows" + ("" if subjects is None else " from several subjects")
    if not found.probes:
        raise InputError(
            f"There is nothing to probe: no two groups have {enough}, and no continuous column "
            "varies over as many. Pass more rows, or lower ",
            Argument("min_group_size"),
            ".",
        )
    if found.not_probed:
        warn(f"Too few rows to probe (it takes {enough}): {listing(found.not_probed)}.")
    if found.related_rows:
        warn(RELATED_ROWS, " To say which rows belong together, pass ", Argument("subjects"), ".")
    return found


def _mask(fitted_rows: Data, n_rows: int) -> Array:
    if fitted_rows is None:
        return np.zeros(n_rows, bool)
    column = complete_column(fitted_rows, "fitted_rows")
    if column.dtype != pl.Boolean:
        raise InputError(
            Argument("fitted_rows"), f" holds {column.dtype} values. Pass True or False a row."
        )
    return column.to_numpy()


def _check_sizes(min_group_size: int, max_rows: int) -> None:
    check_count("min_group_size", min_group_size, least=0)
    if not FEWEST_ROWS <= min_group_size <= max_rows:
        raise InputError(
            Argument("min_group_size"),
            f" is {min_group_size:,}. Probes need one from {FEWEST_ROWS} up to ",
            Argument("max_rows"),
            f", which is {max_rows:,}.",
        )


def _strata(
    y: Data, n_rows: int, criterion: Criterion, favorable_label: Label | None
) -> tuple[Sequence[Label | None], Array]:
    if not criterion.by_class:
        return [None], np.zeros(n_rows, np.intp)
    asked = Argument("criterion", criterion.name)
    if y is None:
        raise InputError(asked, " probes within classes. Pass their labels as y.")
    column = complete_column(y, "y")
    if column.dtype.is_float() and continuous_columns(column.to_frame()):
        raise InputError(asked, " needs class labels, but y is continuous. Bin it.")
    classes = distinct_labels(column, "y")
    is_favorable = np.arange(len(classes)) == favorable_index(classes, favorable_label)
    return classes, criterion.strata(class_codes(column, classes), is_favorable)


def _matrix(frame: pl.DataFrame) -> Array:
    def columns(column: pl.Series) -> Array:
        if column.dtype != pl.String:
            return column.to_physical().to_numpy()
        codes = level_codes(column)
        return codes[:, None] == np.unique(codes)

    return np.column_stack([columns(column) for column in frame])
