"""Rows kept out of a fit, what probes read from them, and the warning that follows."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from invarep._errors import FEWEST_ROWS, Argument, Message, listing
from invarep._typing import Array
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows, uniform_draws
from invarep.fit.labels import Contingency
from invarep.fit.path import KernelPath, M, Solution
from invarep.fit.sample import Sample
from invarep.models.leakage import RELATED_ROWS, Leakage, ProbeScore, best_figures
from invarep.probing.prober import Prober, Representation
from invarep.probing.probes import PROBES, QUICK_PROBES

# Rows kept out of a fit, what probes read from them, and the warning that follows.

HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 3000
"""That many rows give an AUC to about 0.02."""

MOST_SEARCHED_GROUPS = 16
"""Boosting grows a tree for each group, and every class is probed apart."""

NOTICEABLE, SERIOUS = 0.12, 0.2
"""Strengths, which are AUCs of 0.56 and 0.6. The first is warned of; the second is ruled out."""


def held_out_rows(sample: Sample, seed: int) -> Array:
    """Mark whole subjects of the sample. They are drawn by their features, and not their places.

    Equal rows therefore go together, as they would if one row with a weight stood for them. Where
    features recur among many subjects, new rows will repeat the fitted ones, and so may these.
    """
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
    kernel_measures: bool = False,
    quickly: bool = False,
) -> Leakage:
    """Probe z on the rows that are not marked as `fitted`, as the fit's criterion compares them."""
    settings, labels = table.settings, table.labels
    if (known := complete_rows(rows.s)).sum() < FEWEST_ROWS:
        return Leakage(0, settings.criterion)
    strata = settings.fairness.strata(labels.read(rows)[0].codes, table.is_favorable)
    searches = z.shape[1] > 2 and np.count_nonzero(table.constrained) <= MOST_SEARCHED_GROUPS
    prober = Prober(
        PROBES if searches and not quickly else QUICK_PROBES,
        settings.criterion,
        table.classes if settings.by_class else [None],
        labels.sensitive.smooth.columns if labels.sensitive.smooth else (),
        FEWEST_ROWS,
        settings.seed,
    )
    weights = rows.weight_array() if weights is None else weights
    probed = Representation(z, rows.s, strata, rows.subject_codes(), weights, fitted)
    return prober.measure(probed[known], most_rows, kernel_measures=kernel_measures)


def leakage_caveats(found: Leakage, *remedy: str | Argument, was_dependent: bool) -> Iterator[str]:
    """Say so if a probe read the attribute, or if there was one to hide and none could have."""
    best = f"{best_figures(found)} on {found.n_rows:,} held-out rows"
    highs = (
        (found.auc_interval or (0, 0))[1] * 2 - 1,
        (found.rank_correlation_interval or (0, 0))[1],
    )
    too_few = "The rows are too few to show that the sensitive attribute is hidden: "
    if read := next(filter(_reads_the_attribute, found.probes), None):
        within = "" if read.within is None else f" in class {read.within}"
        yield Message(
            f"Probes still read {read.attribute!r}{within}: the best has {best}. ", *remedy
        )
    elif found.related_rows:
        yield Message(
            RELATED_ROWS, " To say which rows belong together, pass ", Argument("subjects"), "."
        )
    elif not found.probes:
        yield Message(too_few, "no two groups have enough held-out rows for a probe. Add rows.")
    elif was_dependent and max(highs) > SERIOUS:
        yield Message(
            too_few, f"the best probe has {best}. Add rows, or run `leakage` on new ones."
        )
    elif was_dependent and found.not_probed:
        yield Message(
            too_few, f"{listing(found.not_probed)} could not be probed. Add rows, or merge groups."
        )


def _reads_the_attribute(score: ProbeScore) -> bool:
    return score.strength > max(NOTICEABLE, score.luck)


# A path whose models carry what probes read from them.


class ProbedPath(KernelPath[M]):
    """Probing takes longer than the rest, so a caller with held-out rows does it only once."""

    task = "encoder"
    needs_target = False

    def solve(self, setting: float) -> Solution[M]:
        return self.with_leakage(self.unprobed(setting), setting, self._leakage(setting))

    @abstractmethod
    def unprobed(self, setting: float) -> Solution[M]:
        """That of `solve`, without its model's `leakage`."""

    @abstractmethod
    def with_leakage(self, found: Solution[M], setting: float, leakage: Leakage) -> Solution[M]:
        """Add what probes read from rows that the model did not see, and what follows from it."""

    @abstractmethod
    def _leakage(self, setting: float) -> Leakage:
        """Probe a trial fit on the rows that it left out."""
