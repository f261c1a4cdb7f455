"""Rows kept out of a fit, and what probes read from them."""

from typing import Any

import numpy as np

from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows, uniform_draws
from invarep.fit.labels import Contingency
from invarep.fit.sample import Sample
from invarep.models.leakage import Leakage
from invarep.probing.cross_validation import N_FOLDS
from invarep.probing.leakage import SAMPLING_WEIGHTS, certified, check_subjects, run_probes
from invarep.probing.representation import Representation

HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 3000
"""That many rows give an AUC to about 0.02."""

LARGEST_ERROR = 0.05
"""An AUC with a larger standard error, as from under 300 rows, is no estimate to steer by."""

TRIAL_FIT = "the probes read a trial fit, and no row was kept out of the final one"


def held_out_rows(sample: Sample, seed: int) -> Array:
    """Mark whole subjects of the sample. They are drawn by their features, and not their places.

    Equal rows therefore go together, as they would if one row with a weight stood for them. Where
    features recur among many subjects, new rows will repeat the fitted ones, and so may these.
    """
    if sample.rows.subjects is not None:
        smooth = sample.s.variable.smooth
        check_subjects(sample.rows.s, smooth.columns if smooth else (), sample.subjects)
    keys = np.full(sample.subjects.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(keys, sample.subjects, sample.x.fingerprints())
    recurs = np.bincount(sample.subjects, sample.left_out == 0) > 0
    draws = np.where(
        recurs[sample.subjects],
        sample.rows.draws(seed, "held out"),
        uniform_draws(keys[sample.subjects], seed, "held out"),
    )
    return draws < min(HELD_OUT_SHARE, MOST_HELD_OUT / max(complete_rows(sample.rows.s).sum(), 1))


def measure_leakage(
    table: Contingency,
    rows: Rows,
    z: Array,
    fitted: Array,
    weights: Array | None = None,
    *,
    most_rows: int = MOST_HELD_OUT,
    uncertified: str | None = TRIAL_FIT,
    n_choices: int = 1,
    **options: Any,
) -> Leakage:
    """Probe z on the rows that are not marked as `fitted`, as the fit's criterion compares them.

    `uncertified` is why there can be no certificate. Pass None only if those rows played no part
    in the model, but for choosing it among `n_choices`. The rest is as for `run_probes`.
    """
    settings, smooth = table.settings, table.labels.sensitive.smooth
    y, s = table.labels.read(rows)
    strata, copies = settings.fairness.strata(y.codes, table.is_favorable), rows.copies()

    def representation(strata: Array) -> Representation:
        return Representation.of(
            z,
            rows.s,
            smooth.columns if smooth else (),
            table.classes if settings.by_class else [None],
            rows.subjects,
            strata=strata,
            weights=rows.weight_array() if weights is None else weights,
            copies=copies,
            fitted=fitted,
        )

    # A group that the fit leaves out is not held against its budget. A certificate covers it.
    is_hidden = np.append(table.constrained.any(axis=0), False)[s.codes] | ~table.constrained.any()
    probed = representation(np.where(is_hidden, strata, -1))
    found = run_probes(probed, settings.criterion, N_FOLDS, most_rows, settings.seed, **options)
    if uncertified is None and np.ptp(rows.weight_array() / copies):
        uncertified = SAMPLING_WEIGHTS
    everyone = probed if uncertified or is_hidden.all() else representation(strata)
    return certified(found, everyone, uncertified, n_choices)


def within_budget(found: Leakage, max_leakage: float) -> bool | None:
    """Whether the estimate keeps the budget, or None if the rows are too few to tell."""
    if found.auc is None or found.auc_interval is None:
        return None
    low, high = found.auc_interval
    is_vague = found.related_rows or found.probes[0].standard_error > LARGEST_ERROR
    return None if is_vague and low <= max_leakage < high else found.auc <= max_leakage
