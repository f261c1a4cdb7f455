"""The eraser's path: from X, through LEACE and the full transport, to ever fewer directions.

A trial fit leaves some rows out, and probes on those find the least move that keeps the budget.
Width is what costs: the errors in two groups' fitted means, of n rows each in k directions, are
themselves a mark of the group, and give a probe an AUC of up to Phi(sqrt(k / n)). The held-out rows
are too few to teach a probe all of that mark, so a point must also keep near the budget by formula.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from invarep._errors import (
    FEWEST_ROWS,
    Argument,
    InputError,
    Message,
    check_auc,
    check_choice,
    check_share,
    counted,
    listing,
)
from invarep._typing import Array, Data
from invarep.data.frames import complete_rows
from invarep.data.rows import Rows, Source, Survey
from invarep.data.schema import Features
from invarep.encoders.eraser.matching import WELL_APART
from invarep.encoders.eraser.statistics import SMALLEST_CELL, ErasureFit, Fence, too_small
from invarep.encoders.eraser.transport import newcomer
from invarep.encoders.held_out import MOST_HELD_OUT, held_out_rows, measure_leakage, within_budget
from invarep.fit.path import ModelPath, Solution
from invarep.fit.settings import Settings
from invarep.kernel.arrays import release_blas
from invarep.kernel.choice import LabelKernel
from invarep.metrics.utility import explained
from invarep.models.eraser import Erasure, check_present
from invarep.models.leakage import Leakage, best_figures

CRITERIA = "demographic_parity", "equalized_odds"

RANKS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 48, *(2**power for power in range(6, 13)))
"""The numbers of directions that are tried. Each of the first holds much, and is cheap to probe."""

FEWEST_PROBED = 100
"""On fewer subjects, a probe's luck and the fit's error are as large as what it could find."""

SMALL_TABLE, SHAPE_ERROR, PLAIN_SHAPE = 1500, 3, 0.65
"""On fewer subjects, groups that differ in shape are left about so many times as far apart as the
formula says. It counts that up to this AUC, and leaves the rest to the probes."""

FEW_KINDS = 0.7
"""With fewer kinds of row than this to a subject, most new rows will be of a kind that was seen."""

AMPLE_ROWS = 8000
"""A trial fit to this many is returned as it was probed. All rows would err only a little less."""

PLAIN = 0.7
"""From this AUC on, the probes see a mark in the covariances, and the formula leaves it to them."""

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

NOTICEABLE, SERIOUS = 0.12, 0.6
"""A probe's strength that is then warned of, which is an AUC of 0.56; and an AUC to rule out."""

CONFOUNDED = 0.1
"""The share of a target's variance that an attribute explains if the two agree 2 times in 3."""

COSTLY = 0.5
"""The caller is told when a smaller share of the variance is kept."""

TOLERANCE = 0.04
"""An AUC this far over the budget is more than the error of its estimate."""


@dataclass(frozen=True, kw_only=True)
class ErasureSettings(Settings):
    tau: float | None
    max_leakage: float
    kernel: str
    sensitive_kernel: LabelKernel = "linear"
    min_group_size: int = SMALLEST_CELL

    def __post_init__(self) -> None:
        check_choice(Argument("criterion"), self.criterion, CRITERIA)
        check_choice(Argument("kernel"), self.kernel, ("auto", "linear"))
        super().__post_init__()
        if self.tau is not None:
            check_share("tau", self.tau)
        check_auc("max_leakage", self.max_leakage)

    @property
    def dial(self) -> str:
        return "max_leakage" if self.tau is None and self.kernel != "linear" else "tau"

    @property
    def setting(self) -> float | None:
        return 1.0 if super().setting is None else super().setting


class Point(NamedTuple):
    """A place on the path. With a `rank`, only that many of the leading directions are kept."""

    tau: float
    rank: int | None = None


IDENTITY, LEACE, HALFWAY, FULL = Point(0), Point(0.5), Point(0.75), Point(1)


class ErasurePath(ModelPath[Erasure]):
    task = "eraser"
    needs_target = False
    settings_type = ErasureSettings
    settings: ErasureSettings

    @classmethod
    def of(cls, source: Source, settings: Any, survey: Survey) -> Self:
        release_blas()  # most of the work is in products of all of X's columns
        whole = ErasureFit.of(source, settings, survey, linear=settings.kernel == "linear")
        return cls(whole, settings)

    def __init__(self, whole: ErasureFit, settings: ErasureSettings) -> None:
        self.settings, self.schema, self.table = settings, whole.plan.schema, whole.table
        self._is_linear, self._trial = settings.kernel == "linear", Trial(whole)
        is_ample = self.table.n_labelled - self._trial.n_held_out >= AMPLE_ROWS
        self._fit = self._trial.fit if is_ample and settings.dial == "max_leakage" else whole
        self._is_small = min(self.table.n_labelled, whole.n_rows) < SMALL_TABLE

    def solve(self, setting: float) -> Solution[Erasure]:
        point, found = self._solved(setting)
        if found.refusal:
            return found
        return self.with_leakage(found, setting, self._trial.leakage(point))

    def unprobed(self, setting: float) -> Solution[Erasure]:
        return self._solved(setting)[1]

    def outputs(self, X: Features) -> Callable[[Erasure], Array]:
        """The narrowed points share one run of the chain."""
        x = self.schema.encode(X)
        full = cache(lambda: self._fit.at(1)(x))

        def output(model: Erasure) -> Array:
            if model.rank == self.schema.width:
                return model(x)
            z, scaling = replace(x, numbers=full(), dtype=np.float32)[:], self.schema.scaling
            z = self._fit.narrowing(model.rank)(z)
            return (scaling.centre + z * scaling.scale).astype(full().dtype)

        return output

    def with_leakage(
        self, found: Solution[Erasure], setting: float, leakage: Leakage
    ) -> Solution[Erasure]:
        caveats = found.caveats
        if self.settings.dial == "tau" and setting >= STRICT_TAU:
            caveats += tuple(self._left_to_read(leakage))
        return Solution(replace(found.model, leakage=leakage), caveats)

    def _solved(self, setting: float) -> tuple[Point, Solution[Erasure]]:
        if self.settings.dial == "tau":
            point = Point(setting / 2 if self._is_linear else setting)
        else:
            point = IDENTITY if setting == 1 else self._least_move(setting)
        model, caveats, trial = self._fit.at(*point), tuple(self._caveats(point)), self._trial
        if self.settings.dial == "tau" or point == IDENTITY:
            return point, Solution(model, caveats)

        if refusal := self._refusal(point, setting):
            return point, Solution(model, refusal=refusal)
        found, budget = trial.leakage(point), Argument("max_leakage", setting)
        if not within_budget(found, setting):
            kept = f". To be safe, it keeps {model.rank} of the {self.schema.width} directions of X"
            own = Message("choose a point yourself with ", Argument("tau"))
            caveats += (_unproven(found, Message("the eraser keeps ", budget, kept), own),)
        elif point.rank and trial.variance_kept(point) < COSTLY:
            caveats += (self._cost(point.rank, setting),)
        if model.chain and not trial.hides_given_groups(point, setting):
            model = replace(model, chain=replace(model.chain, if_known=None))
        return point, Solution(model, caveats)

    def _refusal(self, point: Point, setting: float) -> str | None:
        """Why not to take the best point that was found."""
        trial, budget = self._trial, Argument("max_leakage", setting)
        n_rows = self.table.n_labelled
        n_subjects = min(n_rows, round(self._fit.n_rows))
        worth = f", worth {n_subjects:,} independent subjects," * (n_subjects < n_rows)
        too_few = Message(
            f"{n_rows:,} rows{worth} are too few for an eraser to hide these groups within ",
            budget,
            ". Pass more subjects, at best a few thousand, or choose a point with no budget, "
            "such as ",
            Argument("tau", 1),
            ".",
        )
        if n_subjects < FEWEST_PROBED:
            return too_few
        if self._is_small and not _is_read(trial.leakage(IDENTITY, setting)):
            return None  # X itself shows nothing, so whatever z shows is luck
        if (found := trial.excess(point, setting)) and (_is_read(found) or not self._is_small):
            return Message(
                "Only a constant would keep ",
                budget,
                f": with one direction of X left, the best probe still has {best_figures(found)}. "
                "Raise it, or use ",
                Argument("InvariantEncoder"),
                ", which can hide more but gives up the columns of X.",
            )
        return too_few if self._is_small and self._mark(point) > setting + TOLERANCE else None

    def _least_move(self, budget: float) -> Point:
        """Of the points that keep the budget. Failing those, the narrowest."""
        keeps, kept, d = partial(self._keeps, budget), self._trial.variance_kept, self.schema.width
        if keeps(IDENTITY):
            return IDENTITY
        most = budget + TOLERANCE
        wide = [point for point in (LEACE, HALFWAY, FULL) if self._mark(point) <= most]
        best = next(filter(keeps, sorted(wide, key=kept, reverse=True)), None)
        if best and kept(best) >= kept(FULL):
            return best

        narrow = [Point(1, rank) for rank in RANKS if rank < d]
        narrow = [point for point in narrow if point.rank == 1 or self._mark(point) <= most]
        narrow = [point for point in narrow if not best or kept(point) > kept(best)]
        # The quick probes find the place, and the slow ones seldom move it.
        end = bisect_left(narrow, True, key=lambda point: not keeps(point, quickly=True))
        if end and not keeps(narrow[end - 1]):
            end = bisect_left(narrow, True, hi=end - 1, key=lambda point: not keeps(point))
        return narrow[end - 1] if end else best or [*narrow, FULL][0]

    def _keeps(self, budget: float, point: Point, *, quickly: bool = False) -> bool:
        verdict = within_budget(self._trial.leakage(point, budget, quickly=quickly), budget)
        if verdict is None:  # the rows are too few for the probes to tell, so go by the formula
            is_safe = point.tau == 1 and self._mark(point) <= budget
            return is_safe and within_budget(self._trial.on_all_rows(point), budget) is not False
        return verdict

    def _mark(self, point: Point) -> float:
        """The AUC that the fit's own errors allow a probe."""
        rank = point.rank or self.schema.width
        means, both = (_auc(self._fit.error(rank, linear=linear)) for linear in (True, False))
        if self._is_small and self._trial.shapes_differ:
            means = max(means, min(_auc(SHAPE_ERROR**2 * self._fit.error(rank)), PLAIN_SHAPE))
        return means if point == LEACE else max(means, min(both, PLAIN))

    def _cost(self, rank: int, budget: float) -> str:
        """Say what narrowing has cost, and the two ways to keep more."""
        trial, d = self._trial, self.schema.width
        needed = max(trial.leakage(FULL).auc or 0, self._mark(FULL) - TOLERANCE, budget + 0.01)
        wider = min(4 * rank, d)
        growth = self._fit.error(wider) / (self._fit.error(rank) or 1)
        n_rows = float(f"{self.table.n_labelled * growth:.1e}")
        own, full, between = map(trial.variance_kept, (Point(1, rank), FULL, Point(1, wider)))
        return Message(
            "To keep ",
            Argument("max_leakage", budget),
            f", the eraser keeps {rank} of the {d} directions of X, and {max(own, 0):.0%} of its "
            "variance. With ",
            Argument("max_leakage", math.ceil(100 * needed) / 100),
            f" it would keep them all, and {full:.0%}. About {n_rows:,.0f} rows may keep {wider} "
            f"directions, and {between:.0%}.",
        )

    def _caveats(self, point: Point) -> Iterator[str]:
        """What any erasure leaves undone, or takes with it."""
        if point == IDENTITY:
            return
        if small := self.table.compared.too_small:
            yield too_small(small)
        if not self.settings.by_class and (share := self._fit.confounding()) > CONFOUNDED:
            yield Message(
                "The target is confounded with the sensitive attribute, which explains up to "
                f"{share:.0%} of its variance. That part of the target is erased too. To keep y's "
                "classes, and erase within them, pass ",
                Argument("criterion", "equalized_odds"),
                ".",
            )
        is_wide, trial = point.tau > 0.5 and point.rank is None, self._trial
        if is_wide and (kept := trial.variance_kept(point)) < COSTLY * self._fit.within_cells():
            yield Message(
                "The groups differ in so many directions that the eraser keeps only "
                f"{max(kept, 0):.0%} of the variance of X. If they overlap and each row's group is "
                "known, pass it to transform. Otherwise merge groups, or use a looser ",
                Argument(self.settings.dial),
                ".",
            )

    def _left_to_read(self, found: Leakage) -> Iterator[str]:
        """At the caller's own point, say so if a probe read the attribute, or none could have."""
        best = f"{best_figures(found)} on {found.n_rows:,} held-out rows"
        if read := next((p for p in found.probes if p.strength > max(NOTICEABLE, p.luck)), None):
            within = "" if read.within is None else f" in class {read.within}"
            yield Message(
                f"Probes still read {read.attribute!r}{within}: the best has {best}. To keep a "
                "budget, leave out ",
                Argument("kernel", "linear") if self._is_linear else Argument("tau"),
                ".",
            )
        elif found.not_probed or (found.auc_interval or (0, 1))[1] > SERIOUS:
            claim = "the sensitive attribute is hidden"
            claim += f": the best probe has {best}" if found.probes else ""
            yield _unproven(found, claim, "run `leakage` on new rows")


def _auc(squared_distance: float) -> float:
    """Of the best probe, between two Gaussians at this squared Mahalanobis distance."""
    return float(ndtr(np.sqrt(squared_distance / 2)))


def _is_read(found: Leakage) -> bool:
    """Whether a probe does better than luck explains."""
    return (found.auc_interval or (0, 1))[0] > 0.5


def _unproven(found: Leakage, claim: str, otherwise: str) -> str:
    """Say that the probes cannot bear a claim out, why, and what would help."""
    cause, remedy = "The rows are too few", Message("Add rows")
    if found.related_rows:
        cause = "Related rows, such as copies or translations, leave the probes unable"
        remedy = Message("Say which belong together with ", Argument("subjects"))
    elif found.not_probed:
        remedy = Message(f"Add rows of {listing(found.not_probed)}, merge groups")
    return Message(cause, " to show that ", claim, ". ", remedy, ", or ", otherwise, ".")


class Trial:
    """A fit that leaves some rows out, and what its points do on those. All is worked out once."""

    def __init__(self, whole: ErasureFit) -> None:
        sample, seed = whole.sample, whole.plan.settings.seed
        held_out = held_out_rows(sample, seed)
        held_out &= min(held_out.sum(), (~held_out).sum()) >= FEWEST_ROWS
        self.fit = whole.without(held_out) if held_out.any() else whole
        self.n_held_out = int(held_out.sum())

        taught = sample.rows.row_draws(seed, "probed") < MOST_HELD_OUT / np.sum(~held_out)
        probed = held_out | taught
        self._rows, self._weights = sample.rows[probed], sample.shares[probed]
        self._fitted = ~held_out[probed]
        self._new = np.flatnonzero(held_out[probed] | ~held_out.any())
        self._outputs: dict[tuple[float, bool], Array] = {}
        self._found: dict[tuple[Point, bool, bool], tuple[Leakage, float]] = {}

    def leakage(
        self, point: Point, budget: float = 1, *, given: bool = False, quickly: bool = False
    ) -> Leakage:
        """Probing ends at the first that is over the `budget`, so that figure may be too low."""
        found, stopped_above = self._found.get((point, given, quickly), (None, 0))
        if found is None or stopped_above < (found.auc or 0) <= budget:
            fitted = self._fitted & (point != IDENTITY)  # X itself has learned from no row
            z, table = self._output(point, given), self.fit.table
            found = measure_leakage(
                table, self._rows, z, fitted, self._weights, quickly=quickly, stop_above=budget
            )
            self._found[point, given, quickly] = found, budget
        return found

    def on_all_rows(self, point: Point) -> Leakage:
        """With the fitted rows scored too. They flatter the point, so what they show is there.

        That finds what too few held-out rows cannot, such as kinds of row that can be looked up.
        """
        z, fitted = self._output(point), np.zeros(len(self._rows), bool)
        return measure_leakage(self.fit.table, self._rows, z, fitted, self._weights)

    @cached_property
    def shapes_differ(self) -> bool:
        """Whether the groups differ in more than their means."""
        return _is_read(self.on_all_rows(LEACE))

    def excess(self, point: Point, budget: float) -> Leakage | None:
        """What shows that the point is over the budget, if anything does."""
        if within_budget(found := self.leakage(point), budget):
            return None
        if found.n_rows >= FEWEST_PROBED and (found.auc_interval or (0, 1))[0] > budget:
            return found
        # If there are few kinds of row and each keeps its own output, z tells all that X does.
        x, z = (np.unique(self._output(at).round(4), axis=0) for at in (IDENTITY, point))
        n_subjects, found = self._rows.subject_codes().max() + 1, self.leakage(IDENTITY, budget)
        if len(x) <= len(z) + 1 < FEW_KINDS * n_subjects and (found.auc or 0) > budget:
            return found
        found = self.on_all_rows(point)
        return found if within_budget(found, budget) is False else None

    def hides_given_groups(self, point: Point, budget: float) -> bool:
        """Whether the point also keeps the budget when `transform` is told the groups.

        That moves the rows less, but the fit's errors then mark the true group and not a guess.
        """
        some = self._new[:: len(self._new) // 1000 + 1]
        changes = self._erased(1, self._rows[some], given=True) - self._output(FULL)[some]
        if np.mean(np.abs(changes).max(axis=1) > 1e-3) < WELL_APART:
            return True
        return within_budget(self.leakage(point, budget, given=True), budget) is not False

    def variance_kept(self, point: Point) -> float:
        x, z = (self._output(at)[self._new] for at in (IDENTITY, point))
        return explained(x, z, self._weights[self._new]).value if np.ptp(x, axis=0).any() else 1

    def _output(self, point: Point, given: bool = False) -> Array:
        if (key := (point.tau, given)) not in self._outputs:
            self._outputs[key] = self._erased(point.tau, self._rows, given)
        z = self._outputs[key]
        return self.fit.narrowing(point.rank)(z) if point.rank else z

    def _erased(self, tau: float, rows: Rows, given: bool) -> Array:
        """As `transform` rounds them, which may hide a small mark or be one; in the fit's units."""
        model = self.fit.at(tau)
        x = model.schema.encode(rows.X)
        return replace(x, numbers=model(x, rows.s if given else None), dtype=np.float32)[:]


def adapted(model: Erasure, X: Data, s: pl.DataFrame, budget: float) -> Solution[Erasure]:
    """The model with a newcomer for each group of these rows that it does not know."""
    if (groups := model.groups) is None:
        raise InputError(
            "This eraser holds no groups to add to, since its attribute is a number or it was "
            "stored without them. Fit it again, with the new rows too."
        )
    # The fit's ranges say nothing of a new group's values, so they are no longer warned of.
    model = replace(model, schema=replace(model.schema, ranges=None))
    check_present(x := model.read(X, "ConceptEraser"))
    s, n_known = model.attribute(s), len(groups.keys)
    new = s.filter((groups.codes(s) < 0) & complete_rows(s))
    for name, edges in groups.edges.items():
        new = new.with_columns(pl.Series(name, np.searchsorted(edges, new[name])))
    groups = replace(groups, keys=(*groups.keys, *new.unique().sort(pl.all()).rows()))
    codes, newcomers, caveats = groups.codes(s), [], []
    for code, name in enumerate(groups.names[n_known:], n_known):
        rows = np.flatnonzero(codes == code)
        if len(rows) < SMALLEST_CELL:
            raise InputError(
                f"The new group {name!r} has {counted(len(rows), 'row')}, too few to hide in. Pass "
                f"at least {SMALLEST_CELL}, and better a few hundred."
            )
        own, one_cell = x[rows], np.zeros_like(rows)
        centred = own - np.median(own, axis=0)
        own = own[Fence(centred, one_cell).contains(centred, one_cell)]
        newcomers.append(newcomer(model, own))
        # The fitted groups' means are known far better, so only this one's error counts.
        if (auc := _auc(model.rank / len(own))) > budget + TOLERANCE:
            needed = model.rank / (2 * ndtri(max(budget, 0.51)) ** 2)
            caveats.append(
                Message(
                    f"From {len(own):,} rows, the error in the mean of {name!r} may give a probe "
                    f"an AUC of up to {auc:.2f}. About {needed:,.0f} rows would keep ",
                    Argument("max_leakage", budget),
                    ".",
                )
            )
    wider = replace(model, groups=groups, newcomers=(*model.newcomers, *newcomers))
    return Solution(wider, tuple(caveats))
