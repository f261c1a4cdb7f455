"""How much of a sensitive attribute can be read from anyone's representation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from invarep._display import figure, text_table, to_plain
from invarep._errors import InputError, Parameter, check_count, listing, warn
from invarep._limits import FEWEST_ROWS
from invarep._typing import Array, ColumnTypes, Data, Label
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, check_complete, check_lengths, warn_if_reordered
from invarep.data.groups import MIN_GROUP_SIZE, Grouping, continuous_columns, favorable_index
from invarep.evaluation.leakage.column_scores import level_codes
from invarep.evaluation.leakage.probes import ProbeScore, run_probes
from invarep.metrics.canonical import measure_kcc
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.labels import (
    class_codes,
    complete_column,
    distinct_labels,
)
from invarep.metrics.variables import MixedColumns

N_SHUFFLES = 10


@dataclass(frozen=True, repr=False)
class Leakage:
    """What probes and kernel measures find of a sensitive attribute in a representation.

    Attributes
    ----------
    n_rows : int
        The rows looked at.
    criterion : str
    auc, accuracy, chance_accuracy : float or None
        The highest AUC (chance is 0.5), and the accuracy that is furthest above the largest
        group's share, with that share. None if no sensitive column is categorical.
    r2, rank_correlation : float or None
        The highest of each (chance is 0). None if no sensitive column is continuous.
    hsic, kcc : Dependence
        `value` and `noise_floor`. Under a conditional criterion, their mean over the rows' classes.
    probes : tuple of ProbeScore
        Every probe's scores on every attribute and class, strongest first.
    """

    n_rows: int
    criterion: str
    auc: float | None
    accuracy: float | None
    chance_accuracy: float | None
    r2: float | None
    rank_correlation: float | None
    hsic: Dependence
    kcc: Dependence
    probes: tuple[ProbeScore, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data that can be written as JSON."""
        return to_plain(self)

    def __repr__(self) -> str:
        kernels = [
            [name, f"{measure.value:.3g}", f"noise floor {measure.noise_floor:.3g}"]
            for name, measure in (("HSIC", self.hsic), ("KCC", self.kcc))
        ]
        probes = text_table([_cells(score) for score in self.probes])
        return f"Leakage on {self.n_rows:,} rows\n{probes}\n\n{text_table(kernels)}"


def leakage(
    Z: Data,
    *,
    sensitive_features: Data,
    y: Data = None,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = MIN_GROUP_SIZE,
    max_rows: int = 20_000,
    random_state: int = 0,
) -> Leakage:
    """Try to read the sensitive attribute from Z with linear, boosted-tree and MLP probes.

    The probes are scored on rows that they were not fitted on, and the strongest counts. Scores
    at chance are evidence, not a proof of privacy. Pass rows that the encoder has not seen.

    Parameters
    ----------
    Z : array-like of shape (n_rows,) or (n_rows, n_components)
        Text columns are one-hot encoded, so raw features can serve as a control.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        Each column is probed, and so is the intersection of the categorical ones.
    y : array-like of shape (n_rows,), optional
        Class labels, for the conditional criteria.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Probe all rows together, each class apart, or the favourable class alone.
    favorable_label : label, optional
        By default the last class in sorted order.
    sensitive_type : {"auto", "categorical", "continuous"} or a list of them, default="auto"
    min_group_size : int, default=30
        Smaller groups are not probed, with a warning. At least 10.
    max_rows : int, default=20000
        Of more rows, a sample is taken that keeps the shares of the groups and classes.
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
    warn_if_reordered(Z=Z, y=y, sensitive_features=sensitive_features)
    frame, s_frame = as_frame(Z, "Z"), as_frame(sensitive_features, "sensitive_features")
    check_lengths(Z=frame, sensitive_features=s_frame, y=y)
    check_complete(frame, "Z")
    s = MixedColumns.read(s_frame, "sensitive_features", sensitive_type)
    continuous = continuous_columns(s_frame, sensitive_type)
    classes, strata = _strata(y, len(s), criterion_named(criterion), favorable_label)
    sample = _sample(strata, s.codes, max_rows, random_state)
    z = MixedColumns(np.zeros(len(sample), np.intp), _matrix(frame[sample]))
    s, s_frame, strata = s[sample], s_frame[sample], strata[sample]

    probes: list[ProbeScore] = []
    left_out, probed = [], []
    for code in np.unique(strata):
        rows, within, n_before = np.flatnonzero(strata == code), classes[code], len(probes)
        for name, target, kept, small in _targets(s_frame[rows], continuous, min_group_size):
            left_out += [
                group if within is None else f"{group} in class {within}" for group in small
            ]
            if len(target) and np.ptp(target) > 0:
                probes += run_probes(z.values[rows[kept]], target, name, within, random_state)
        if len(probes) > n_before:
            probed.append(rows)
    if not probes:
        raise InputError(
            f"There is nothing to probe: no two groups have {min_group_size:,} or more rows, and "
            "no continuous column varies over as many. Pass more rows, or lower ",
            Parameter("min_group_size"),
            ".",
        )
    if left_out:
        warn(f"Too few rows to probe (fewer than {min_group_size:,}): {listing(left_out)}.")
    hsic = [measure_hsic(z[rows], s[rows], np.ones(len(rows)), random_state) for rows in probed]
    kcc = [measure_kcc(z[rows], s[rows], random_state, N_SHUFFLES) for rows in probed]
    return _summary(len(sample), criterion, probes, _mean(hsic, probed), _mean(kcc, probed))


def _check_sizes(min_group_size: int, max_rows: int) -> None:
    check_count("min_group_size", min_group_size, least=0)
    if not FEWEST_ROWS <= min_group_size <= max_rows:
        raise InputError(
            Parameter("min_group_size"),
            f" is {min_group_size:,}. Probes need one from {FEWEST_ROWS} up to ",
            Parameter("max_rows"),
            f", which is {max_rows:,}.",
        )


def _strata(
    y: Data, n_rows: int, criterion: Criterion, favorable_label: Label | None
) -> tuple[Sequence[Label | None], Array]:
    if not criterion.by_class:
        return [None], np.zeros(n_rows, np.intp)
    asked = Parameter("criterion", criterion.name)
    if y is None:
        raise InputError(asked, " probes within classes. Pass their labels as y.")
    column = complete_column(y, "y")
    if column.dtype.is_float() and continuous_columns(column.to_frame()):
        raise InputError(asked, " needs class labels, but y is continuous. Bin it.")
    classes = distinct_labels(column, "y")
    is_favorable = np.arange(len(classes)) == favorable_index(classes, favorable_label)
    return classes, criterion.strata(class_codes(column, classes), is_favorable)


def _sample(strata: Array, groups: Array, most: int, seed: int) -> Array:
    """Take evenly spaced rows from a list that is sorted by cell and shuffled within each."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(strata >= 0))
    rows = rows[np.lexsort((groups[rows], strata[rows]))]
    n = min(int(most), len(rows))
    return np.sort(rows[np.arange(n) * len(rows) // max(n, 1)])


def _matrix(frame: pl.DataFrame) -> Array:
    def columns(column: pl.Series) -> Array:
        if column.dtype != pl.String:
            return column.to_physical().cast(pl.Float64).to_numpy()
        codes = level_codes(column)
        return codes[:, None] == np.unique(codes)

    return np.column_stack([columns(column) for column in frame]).astype(np.float64)


def _targets(
    s: pl.DataFrame, continuous: Sequence[str], min_size: int
) -> Iterator[tuple[str, Array, Array, list[str]]]:
    """Yield what to probe for: its name, its values, the rows that have one, what is too small."""
    for name in continuous:
        kept = np.full(s.height, s.height >= min_size)
        yield name, s[name].cast(pl.Float64).to_numpy()[kept], kept, [] if kept.all() else [name]
    names = [name for name in s.columns if name not in continuous]
    for columns in [[name] for name in names] + ([names] if len(names) > 1 else []):
        grouping = Grouping.of(s.select(columns), "categorical")
        codes = grouping.codes(s)
        small = np.bincount(codes) < min_size
        target = np.unique(codes[~small[codes]], return_inverse=True)[1]
        yield ", ".join(columns), target, ~small[codes], list(compress(grouping.names, small))


def _mean(measures: Sequence[Dependence], rows: Sequence[Array]) -> Dependence:
    pairs = [(measure.value, measure.noise_floor) for measure in measures]
    return Dependence(*np.average(pairs, axis=0, weights=list(map(len, rows))).tolist())


def _summary(
    n_rows: int, criterion: str, probes: list[ProbeScore], hsic: Dependence, kcc: Dependence
) -> Leakage:
    def highest(name: str) -> float | None:
        return max((v for p in probes if (v := getattr(p, name)) is not None), default=None)

    accuracies = [(p.accuracy or 0.0, p.chance_accuracy) for p in probes if p.chance_accuracy]
    accuracy, chance = max(accuracies, key=lambda pair: pair[0] - pair[1], default=(None, None))
    ranked = tuple(sorted(probes, key=lambda probe: -probe.strength))
    r2, correlation = highest("r2"), highest("rank_correlation")
    return Leakage(
        n_rows, criterion, highest("auc"), accuracy, chance, r2, correlation, hsic, kcc, ranked
    )


def _cells(score: ProbeScore) -> list[str]:
    subject = score.attribute + ("" if score.within is None else f" in class {score.within}")
    margin = figure(score.chance_margin)
    if score.auc is None:
        correlation = f"rank correlation {figure(score.rank_correlation)} (chance 0 +- {margin})"
        return [subject, score.probe, correlation, f"R2 {figure(score.r2)}"]
    accuracy = f"accuracy {figure(score.accuracy)} (chance {figure(score.chance_accuracy)})"
    return [subject, score.probe, f"AUC {figure(score.auc)} (chance 0.5 +- {margin})", accuracy]
