"""How much of a sensitive attribute a representation gives away: to probes, and to any model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from invarep._errors import FEWEST_ROWS, Argument, InputError, check_count, listing, warn
from invarep._typing import Array, ColumnTypes, Data, Label, WeightType
from invarep.criteria import Criterion, criterion_named
from invarep.data.frames import as_frame, as_weights, check_aligned, check_complete, check_lengths
from invarep.data.groups import MIN_GROUP_SIZE, continuous_columns, favorable_mask
from invarep.data.rows import as_labels, subject_keys
from invarep.data.subjects import REMEDY
from invarep.metrics.cells import ALPHA, critical_value
from invarep.metrics.dependence import measure_hsic, measure_kcc
from invarep.metrics.variables import (
    MixedColumns,
    class_codes,
    complete_column,
    distinct_labels,
    partial_column,
    relative_weights,
)
from invarep.models.leakage import RELATED_ROWS, TWO_SIDED_95, Dependence, Leakage
from invarep.probing.cross_validation import N_FOLDS, Reading, cross_validate
from invarep.probing.representation import Representation
from invarep.probing.screening import MAX_LEVELS, level_codes

N_DRAWS = 1000
"""Of the noise that takes the luck out of the best AUC, and as many of the opposite sign."""

FAR_BELOW_CHANCE = -0.06
"""A strength, here an AUC of 0.47. A probe is far below chance if its margin cannot reach it."""

N_SHUFFLES = 10

MOST_COUNTED = 200_000
"""People that a table is made of, where each row stands for several."""

TABLE_CELLS = 1_000_000
"""Rows times groups, past which even a table is made from a sample."""

SAMPLING_WEIGHTS = "the weights were taken as sampling weights, not counts, and they are unequal"
"""No row that was seen then limits the weight of one that was not."""


def leakage(
    Z: Data,
    *,
    sensitive_features: Data,
    y: Data = None,
    subjects: Data = None,
    sample_weight: Data = None,
    weight_type: WeightType = "auto",
    fitted_rows: Data = None,
    criterion: str = "demographic_parity",
    favorable_label: Label | None = None,
    sensitive_type: ColumnTypes = "auto",
    min_group_size: int = MIN_GROUP_SIZE,
    max_rows: int = 20_000,
    random_state: int = 0,
) -> Leakage:
    """Try to read the sensitive attribute from Z with probes, and bound what any model could.

    The probes are linear, two Gaussian kernels, nearest neighbours, an MLP and boosted trees, or
    for a Z with few values a table of counts. Each is scored on rows that it did not learn from,
    and the strongest counts. Scores at chance are evidence. Only `certified_gap` is a proof, and
    it takes a Z with few values. Pass rows that the encoder has not seen, or mark the others.

    Parameters
    ----------
    Z : array-like of shape (n_rows,) or (n_rows, n_components)
        Text columns are one-hot encoded, so raw features can serve as a control.
    sensitive_features : array-like of shape (n_rows,) or (n_rows, n_columns)
        Each column is probed, and so is the intersection of the categorical ones.
    y : array-like of shape (n_rows,), optional
        Class labels, for the conditional criteria. Rows that lack one are left out.
    subjects : array-like of shape (n_rows,), optional
        Whose rows they are. A probe never learns from a subject that it is scored on, and also
        sees each subject's rows together. Without them, the rows must be independent.
    sample_weight : array-like of shape (n_rows,), optional
    weight_type : {"auto", "sampling", "counts"}, default="auto"
        With "counts", a row stands for so many people. Otherwise the weights are sampling weights,
        and unequal ones give no certificate.
    fitted_rows : array-like of bool of shape (n_rows,), optional
        Marks the rows that the encoder was fitted on. Whoever receives z often holds them, so the
        probes learn from them too, and are scored on the other rows alone.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Compare all rows, rows of one class, or rows of the favourable class alone.
    favorable_label : label, optional
        The good outcome, for equal opportunity. Needed unless it is plain, as 1 or "approved" is.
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
    >>> s, sign = np.arange(4000) % 2, np.arange(4000) // 2 % 2 * 2 - 1
    >>> round(leakage(sign * (1 + s), sensitive_features=s).auc, 2)  # equal means, unequal spreads
    1.0
    >>> round(leakage(sign, sensitive_features=s).certified_gap, 2)
    0.04
    """
    _check_sizes(min_group_size, max_rows)
    columns = {"y": y, "subjects": subjects, "fitted_rows": fitted_rows}
    check_aligned(
        Z=Z, sensitive_features=sensitive_features, sample_weight=sample_weight, **columns
    )
    frame, s = as_frame(Z, "Z"), as_labels(sensitive_features, "sensitive_features")
    check_lengths(Z=frame, sensitive_features=s, **columns)
    check_complete(frame, "Z")
    n_rows = frame.height
    classes, strata = _strata(y, n_rows, criterion_named(criterion), favorable_label)
    keys = None if subjects is None else subject_keys(subjects)
    continuous = continuous_columns(s, sensitive_type)
    given, are_counts = as_weights(sample_weight, n_rows, weight_type), weight_type == "counts"
    check_subjects(s, continuous, keys)
    rows = Representation.of(
        _matrix(frame),
        s,
        continuous,
        classes,
        keys,
        strata=strata,
        weights=relative_weights(given, n_rows),
        copies=given if are_counts and subjects is None else np.ones(n_rows),
        fitted=_mask(fitted_rows, n_rows),
    )
    found = run_probes(
        rows, criterion, min_group_size, max_rows, random_state, kernel_measures=True
    )
    enough = f"{min_group_size:,} new rows" + ("" if subjects is None else " from several subjects")
    if not found.probes:
        shared = " in classes that they share" * (len(classes) > 1)
        raise InputError(
            f"There is nothing to probe: no two groups have {enough}{shared}, and no continuous "
            "column varies over as many. Pass more rows, or lower ",
            Argument("min_group_size"),
            ".",
        )
    if found.not_probed:
        warn(f"Too few rows to probe (it takes {enough}): {listing(found.not_probed)}.")
    if found.related_rows:
        warn(RELATED_ROWS, *REMEDY)
    return certified(
        found, rows, None if are_counts or not np.ptp(rows.weights) else SAMPLING_WEIGHTS
    )


def run_probes(
    rows: Representation,
    criterion: str,
    min_group_size: int,
    most_rows: int,
    seed: int,
    *,
    kernel_measures: bool = False,
    quickly: bool = False,
    stop_above: float = 1.0,
) -> Leakage:
    """Probe the rows, and each subject's together. Without two large groups there are no probes.

    `quickly` leaves out the probes that iterate. None is tried after one that is clearly over
    `stop_above`, so an AUC above that may be less than the best probe's.
    """
    if rows.copies[~rows.fitted].sum() < FEWEST_ROWS:
        return Leakage(0, criterion)
    rng = np.random.default_rng(seed)
    if is_table := rows.has_few_values:
        most = max(TABLE_CELLS // (rows.joint_groups.max() + 1), most_rows)
        sample = rows.counted(MOST_COUNTED, rng).sample(most, rng)
    else:
        sample = (rows.counted(2 * most_rows, rng) if rows.recur else rows).sample(most_rows, rng)
    probe = partial(cross_validate, seed=seed, quickly=quickly, stop_above=stop_above)
    readings, too_small = probe(sample, min_group_size, is_table=is_table)
    found = Leakage(int(np.sum(~sample.fitted)), criterion, not_probed=tuple(too_small))
    if not readings:
        return found
    for pooled in rows.by_subject(rng):
        for reading in probe(pooled.sample(most_rows, rng), FEWEST_ROWS, is_table=False)[0]:
            score = replace(reading.score, probe=f"subject-level {reading.score.probe}")
            readings.append(replace(reading, score=score, is_extra=True))
    found = _summed_up(found, readings, rng)
    if not kernel_measures:
        return found
    hsic, kcc = _kernel_measures(sample[~sample.fitted].sample(most_rows, rng), seed)
    return replace(found, hsic=hsic, kcc=kcc)


def _summed_up(found: Leakage, readings: list[Reading], rng: np.random.Generator) -> Leakage:
    """Add the scores, and the best probe's figures. An extra reading counts only beyond luck."""
    luck, scores, counted = critical_value(sum(len(each.aucs) for each in readings)), [], []
    for reading in readings:
        score = replace(reading.score, chance_margin=luck * reading.score.standard_error)
        if score.strength > score.luck or not reading.is_extra:
            scores.append(score)
            counted.append(reading)
    related = any(score.strength + score.luck < FAR_BELOW_CHANCE for score in scores)

    def highest(name: str) -> float | None:
        return max((v for score in scores if (v := getattr(score, name)) is not None), default=None)

    def interval(name: str, least: float, unit: int) -> tuple[float, float] | None:
        # The best probe's true figure is at least every probe's, so the lower end must hold for
        # all at once. The upper end need only hold for the one that is truly best.
        if not (figures := [(v, s) for s in scores if (v := getattr(s, name)) is not None]):
            return None
        low = max(value - unit * s.chance_margin for value, s in figures)
        high = max(value + unit * TWO_SIDED_95 * s.standard_error for value, s in figures)
        return max(low, least), 1.0 if related else min(high, 1.0)

    pairs = [(s.accuracy or 0.0, s.chance_accuracy) for s in scores if s.chance_accuracy]
    accuracy, chance = max(pairs, key=lambda pair: pair[0] - pair[1], default=(None, None))
    low, high = interval("auc", 0.0, 1) or (0.0, 1.0)
    return replace(
        found,
        auc=max(min(_without_luck(counted, rng), highest("auc") or 0), low, 0.5),
        accuracy=accuracy,
        chance_accuracy=chance,
        r2=highest("r2"),
        rank_correlation=highest("rank_correlation"),
        probes=tuple(sorted(scores, key=lambda score: -score.strength)),
        auc_interval=(low, max(high, 0.5)),
        rank_correlation_interval=interval("rank_correlation", -1.0, 2),
        related_rows=related,
    )


def _without_luck(readings: list[Reading], rng: np.random.Generator) -> float:
    """The best probe's AUC, without the luck that made it the best.

    With noise e that is distributed as the AUCs' own, AUC + e / 2 and AUC - 2 e are independent.
    So the first can choose the probe and the second measure it, which is data fission (Leiner et
    al., 2023).
    """
    aucs = np.concatenate([each.aucs for each in readings])
    factor = np.linalg.qr(np.vstack([each.noise for each in readings]).T, "r")
    draws = rng.standard_normal((N_DRAWS, len(factor))) @ factor
    draws = np.vstack([draws, -draws])
    chosen = np.argmax(aucs + draws / 2, axis=1)
    return float(np.mean(aucs[chosen] - 2 * draws[np.arange(len(draws)), chosen]))


def _kernel_measures(rows: Representation, seed: int) -> Iterator[Dependence]:
    """HSIC and KCC, as means over the strata."""
    found, sizes = [], []
    for part in (rows[rows.strata == stratum] for stratum in np.unique(rows.strata)):
        z = MixedColumns(np.zeros(len(part.z), np.intp), part.z.astype(np.float64))
        s = MixedColumns(part.joint_groups, part.s[:, part.is_numeric])
        measures = measure_hsic(z, s, part.weights, seed), measure_kcc(z, s, seed, N_SHUFFLES)
        found.append([(each.value, each.noise_floor) for each in measures])
        sizes.append(part.weights.sum())
    return (Dependence(*pair) for pair in np.average(found, 0, sizes).tolist())


def certified(
    found: Leakage, rows: Representation, objection: str | None, n_choices: int = 1
) -> Leakage:
    """Add the certificate, or why there is none: the caller's objection, or one to z or the rows.

    Only subjects that the encoder never saw count. If it was chosen on them, among `n_choices`,
    the chance of a false certificate is shared among those.
    """
    is_new = ~np.isin(rows.subjects, rows.subjects[rows.fitted])
    if objection or found.related_rows or not found.probes:
        reason = "the rows are related" if found.related_rows else "the new rows are too few"
        return replace(found, uncertified=objection or reason)
    if not rows.has_few_values:
        return replace(found, uncertified="z takes too many values for these rows")
    groups = np.unique(rows.groups, axis=0, return_inverse=True)[1]
    gap = _certified_gap(rows, groups, is_new, ALPHA / n_choices)
    if gap >= 1:
        reason = "z may give a group away: it does, or the group has too few new subjects to tell"
        return replace(found, uncertified=reason)
    return replace(found, certified_gap=gap, uncertified=None)


def _certified_gap(rows: Representation, groups: Array, is_new: Array, delta: float) -> float:
    """Bound the total variation between the distributions of z in any two groups of a stratum.

    No function of z has a larger gap. On new rows the empirical total variation is too high on
    average, and a subject moves it by at most c, its share of one group plus that of the other.
    So by McDiarmid's inequality, with probability 1 - delta, every pair's true one is at most

        empirical total variation + sqrt(sum of c^2 / 2 * ln(pairs / delta)).
    """
    count = groups.max() + 1
    keys, cells = np.unique(rows.strata * count + groups, return_inverse=True)
    strata, cells, new = keys // count, cells[is_new], rows[is_new]
    n_groups = np.bincount(strata)
    n_pairs = n_groups @ (n_groups - 1) / 2
    totals = np.bincount(cells, new.weights, len(keys))
    if not (n_pairs and totals[n_groups[strata] > 1].all()):
        return 1.0
    shares, worst = new.weights / totals[cells], 0.0
    table = sparse.csr_array((shares, (cells, new.values)), (len(keys), rows.values.max() + 1))
    moves = sparse.csr_array(
        (shares / np.sqrt(new.copies), (cells, new.subjects)), (len(keys), rows.subjects.max() + 1)
    )
    for stratum in np.flatnonzero(n_groups > 1):
        own = np.flatnonzero(strata == stratum)
        variations = squareform(pdist(table[own].toarray(), "cityblock")) / 2
        products = (moves[own] @ moves[own].T).toarray()
        squares = products.diagonal()[:, None] + products.diagonal() + 2 * products
        bounds = variations + np.sqrt(squares / 2 * np.log(n_pairs / delta))
        worst = max(worst, bounds[np.triu_indices(len(own), 1)].max())
    return float(worst)


def check_subjects(s: pl.DataFrame, continuous: Sequence[str], subjects: Array | None) -> None:
    """Refuse an attribute whose groups, large as they may be, have too few subjects to split."""
    for column in () if subjects is None else s.drop(continuous):
        rows = pl.DataFrame({"group": column, "subject": subjects}).drop_nulls()
        groups = rows.group_by("group").agg(pl.len(), pl.col("subject").n_unique())
        sizes = groups.filter(pl.col("len") >= FEWEST_ROWS)["subject"]
        if len(sizes) > 1 and (sizes >= N_FOLDS).sum() < 2:
            raise InputError(
                f"The groups of {column.name!r} have one or two subjects each. Probes are tested "
                "on new subjects of a group, so each needs several subjects, and more rows would "
                "not help. To learn whether a new row gives its subject away, leave out ",
                Argument("subjects"),
                ", or name smaller ones, such as sessions.",
            )


def _mask(fitted_rows: Data, n_rows: int) -> Array:
    if fitted_rows is None:
        return np.zeros(n_rows, bool)
    column = complete_column(fitted_rows, "fitted_rows")
    if not set(column.unique()) <= {False, True}:
        raise InputError(Argument("fitted_rows"), " is no mask. Pass True or False for each row.")
    return column.cast(pl.Boolean).to_numpy()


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
    column = partial_column(y, "y")
    if column.dtype.is_float() and continuous_columns(column.to_frame()):
        raise InputError(asked, " needs class labels, but y is continuous. Bin it.")
    classes = distinct_labels(column, "y")
    needed_by = asked if criterion.name == "equal_opportunity" else None
    is_favorable = favorable_mask(classes, favorable_label, column.name, needed_by)
    return classes, criterion.strata(class_codes(column, classes), is_favorable)


def _matrix(frame: pl.DataFrame) -> Array:
    def columns(column: pl.Series) -> Array:
        if column.dtype != pl.String:
            values = column.to_physical().to_numpy()
            is_long = values.dtype.kind in "iu" and (values > 2**53).all() and len(values)
            return values - values.min() if is_long else values  # or floats would merge them
        codes = level_codes(column)
        is_pooled = codes == MAX_LEVELS  # a number for each of these keeps their rows apart
        return np.c_[
            codes[:, None] == np.unique(codes), is_pooled * column.rank("dense").to_numpy()
        ]

    return np.column_stack([columns(column) for column in frame])
