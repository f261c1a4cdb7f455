"""The eraser's path: from X, through LEACE and the full transport, to ever fewer directions.

A trial fit leaves some rows out, and probes on those find the least move that keeps the budget.
Width is what costs: the errors in two groups' fitted means, of n rows each in k directions, are
themselves a mark of the group, and give a probe an AUC of up to Phi(sqrt(k / n)). The held-out rows
are too few to teach a probe all of that mark, so a point must also keep near the budget by formula.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri
from scipy.stats import ortho_group

from invarep._errors import (
    FEWEST_ROWS,
    Argument,
    InputError,
    Message,
    check_choice,
    check_share,
    is_number,
    listing,
)
from invarep._typing import Array, Data
from invarep.data.frames import complete_rows
from invarep.data.rows import Source
from invarep.data.survey import Survey
from invarep.encoders.eraser.matching import WELL_APART
from invarep.encoders.eraser.statistics import SMALLEST_CELL, ErasureFit, Fence
from invarep.encoders.eraser.transport import newcomer
from invarep.encoders.held_out import (
    MOST_HELD_OUT,
    held_out_rows,
    leakage_caveats,
    measure_leakage,
    within_budget,
)
from invarep.fit.path import ModelPath, Solution
from invarep.fit.settings import Settings
from invarep.kernel.choice import LabelKernel
from invarep.models.eraser import Erasure, check_present
from invarep.models.leakage import Leakage, best_figures

NEGLIGIBLE_SHARE = 1 / 6
"""With a smaller share of the rows held out, the trial fit is kept. It errs a tenth more."""

STRICT_TAU = 0.9
"""From here up the caller is asking for independence, and is told if it does not hold."""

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
        check_choice(
            Argument("criterion"), self.criterion, ("demographic_parity", "equalized_odds")
        )
        check_choice(Argument("kernel"), self.kernel, ("auto", "linear"))
        super().__post_init__()
        if self.tau is not None:
            check_share("tau", self.tau)
        if not (is_number(self.max_leakage) and 0.5 <= self.max_leakage <= 1):
            raise InputError(
                Argument("max_leakage"),
                f" cannot be {self.max_leakage!r}. Give an AUC from 0.5, which is chance, up to 1.",
            )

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
    def of(cls, source: Source, settings: Any, survey: Survey | None = None) -> Self:
        linear = settings.kernel == "linear"
        return cls(ErasureFit.of(source, settings, survey, linear=linear), settings)

    def __init__(self, whole: ErasureFit, settings: ErasureSettings) -> None:
        self.settings, self.schema, self.table = settings, whole.plan.schema, whole.table
        self._trial = trial = Trial(whole)
        negligible = trial.n_held_out < NEGLIGIBLE_SHARE * self.table.n_labelled
        self._fit = trial.fit if negligible and settings.kernel != "linear" else whole

    def solve(self, setting: float) -> Solution[Erasure]:
        point, found = self._solved(setting)
        return (
            found
            if found.refusal
            else self.with_leakage(found, setting, self._trial.leakage(point))
        )

    def unprobed(self, setting: float) -> Solution[Erasure]:
        return self._solved(setting)[1]

    def with_leakage(
        self, found: Solution[Erasure], setting: float, leakage: Leakage
    ) -> Solution[Erasure]:
        caveats = found.caveats
        if self.settings.dial == "tau" and setting >= STRICT_TAU:
            remedy = Message("To keep a budget, leave out ", Argument("tau"), ".")
            if self.settings.kernel == "linear":
                remedy = Message(
                    "Only linear probes are defeated by ", Argument("kernel", "linear"), "."
                )
            caveats += tuple(leakage_caveats(leakage, remedy, was_dependent=True))
        return Solution(replace(found.model, leakage=leakage), caveats)

    def _solved(self, setting: float) -> tuple[Point, Solution[Erasure]]:
        if self.settings.dial == "tau":
            point = Point(setting / 2 if self.settings.kernel == "linear" else setting)
            return point, Solution(self._fit.at(*point), tuple(self._caveats(point)))
        point = IDENTITY if setting == 1 else self._least_move(setting)
        model, caveats = self._fit.at(*point), tuple(self._caveats(point))
        if point == IDENTITY:
            return point, Solution(model)
        found = self._trial.leakage(point)
        if found.auc_interval and found.auc_interval[0] > setting:
            return point, Solution(model, refusal=_only_a_constant(found, setting))
        if model.chain and not self._trial.hides_given_groups(point, setting):
            model = replace(model, chain=replace(model.chain, if_known=None))
        if not within_budget(found, setting):
            caveats += (_too_few_rows(model, setting),)
        elif point.rank and self._trial.variance_kept(point) < COSTLY:
            caveats += (self._cost(point.rank, setting),)
        return point, Solution(model, caveats)

    def _least_move(self, budget: float) -> Point:
        """Of the points that keep the budget. Failing those, the narrowest."""
        trial, d = self._trial, self.schema.width

        def keeps(point: Point) -> bool:
            mark = 0.5 if point == IDENTITY else self._fit.marks[(point.rank or d) - 1]
            if mark > budget + TOLERANCE:
                return False
            verdict = within_budget(trial.leakage(point, budget), budget)
            # Where the rows are too few for the probes to tell, the formula must do with no slack.
            return point.tau == 1 and mark <= budget if verdict is None else verdict

        if keeps(IDENTITY):
            return IDENTITY
        widest = max(int(np.searchsorted(self._fit.marks, budget + TOLERANCE, "right")), 1)
        wide = sorted([LEACE, HALFWAY, FULL] * (widest == d), key=trial.variance_kept, reverse=True)
        best = next(filter(keeps, wide), None)
        if best and (best == FULL or wide.index(best) < wide.index(FULL)):
            return best
        ranks = {
            min(round(2 ** (step / 2)), widest, d - 1) for step in range(2 * d.bit_length() + 1)
        }
        narrow = [Point(1, rank) for rank in sorted(ranks - {0})]
        if best:  # LEACE can cost more than a narrowing does
            narrow = [p for p in narrow if trial.variance_kept(p) > trial.variance_kept(best)]
        if n_kept := bisect_left(narrow, True, key=lambda point: not keeps(point)):
            return narrow[n_kept - 1]
        return best or [*narrow, FULL][0]

    def _cost(self, rank: int, budget: float) -> str:
        """Say what narrowing has cost, and the two ways to keep more."""
        trial, d = self._trial, self.schema.width
        looser = (
            np.ceil(
                100
                * max(trial.leakage(FULL).auc or 0, self._fit.marks[-1] - TOLERANCE, budget + 0.01)
            )
            / 100
        )
        wider = min(4 * rank, d)
        n_rows = float(f"{self.table.n_labelled * wider / rank:.1e}")
        own, full, between = map(trial.variance_kept, (Point(1, rank), FULL, Point(1, wider)))
        return Message(
            "To keep ",
            Argument("max_leakage", budget),
            f", the eraser keeps {rank} of the {d} directions of X, and {max(own, 0):.0%} of its "
            "variance. With ",
            Argument("max_leakage", float(looser)),
            f" it would keep them all, and {full:.0%}. About {n_rows:,.0f} rows may keep {wider} "
            f"directions, and {between:.0%}.",
        )

    def _caveats(self, point: Point) -> Iterator[str]:
        """What any erasure leaves undone, or takes with it."""
        fit, by_class = self._fit, self.settings.by_class
        if point == IDENTITY:
            return
        if small := self.table.compared.too_small:
            yield Message(
                f"These have fewer than {SMALLEST_CELL} rows, too few to hide in, so the eraser "
                f"neither learns nor stores them: {listing(small)}. Merge them with others."
            )
        if not by_class and fit.confounding > CONFOUNDED:
            yield Message(
                "The target is confounded with the sensitive attribute, which explains up to "
                f"{fit.confounding:.0%} of its variance. That part of the target is erased too. "
                "To keep y's classes, and erase within them, pass ",
                Argument("criterion", "equalized_odds"),
                ".",
            )
        is_wide = point.tau > 0.5 and point.rank is None
        if is_wide and (kept := self._trial.variance_kept(point)) < COSTLY * fit.within_cells:
            yield Message(
                "The groups overlap and differ in many directions, so the eraser keeps only "
                f"{max(kept, 0):.0%} of the variance of X. Where each row's group is known, pass "
                "it to transform. Otherwise merge groups, or use a looser ",
                Argument(self.settings.dial),
                ".",
            )


def _only_a_constant(found: Leakage, budget: float) -> str:
    return Message(
        "Only a constant would keep ",
        Argument("max_leakage", budget),
        f": with one direction of X left, the best probe still has {best_figures(found)}. Raise "
        "it, or use ",
        Argument("InvariantEncoder"),
        ", which can hide more but gives up the columns of X.",
    )


def _too_few_rows(model: Erasure, budget: float) -> str:
    return Message(
        "The rows are too few to show that the eraser keeps ",
        Argument("max_leakage", budget),
        f". To be safe, it keeps {model.rank} of the {model.schema.width} directions of X. Add "
        "rows, or choose a point yourself with ",
        Argument("tau"),
        ".",
    )


class Trial:
    """A fit that leaves some rows out, and what its points do on those. All is worked out once."""

    def __init__(self, whole: ErasureFit) -> None:
        sample, seed = whole.sample, whole.plan.settings.seed
        held_out = held_out_rows(sample, seed)
        held_out &= min(held_out.sum(), (~held_out).sum()) >= FEWEST_ROWS
        self.fit, self.n_held_out = (
            whole.without(held_out) if held_out.any() else whole,
            held_out.sum(),
        )
        probed = held_out | (
            sample.rows.row_draws(seed, "probed") < MOST_HELD_OUT / np.sum(~held_out)
        )
        self._rows, self._weights = sample.rows[probed], sample.shares[probed]
        self._fitted, self._x = ~held_out[probed], whole.plan.schema.encode(self._rows.X)
        self._outputs: dict[float, Array] = {}
        self._found: dict[tuple[Point, bool], tuple[Leakage, float]] = {}

    def leakage(self, point: Point, budget: float = 1, *, given: bool = False) -> Leakage:
        """Probing ends at the first that is over the `budget`, so that figure may be too low."""
        found, stopped_above = self._found.get((point, given), (None, 0))
        if found is None or stopped_above < (found.auc or 0) <= budget:
            fitted = self._fitted & (point != IDENTITY)  # X itself has learned from no row
            found = measure_leakage(
                self.fit.table,
                self._rows,
                self._probed(point, given),
                fitted,
                self._weights,
                stop_above=budget,
            )
            self._found[point, given] = found, budget
        return found

    def hides_given_groups(self, point: Point, budget: float) -> bool:
        """Whether the point also keeps the budget when `transform` is told the groups.

        That moves the rows less, but the fit's errors then mark the true group and not a guess.
        """
        if np.mean(np.any(np.abs(self._given - self._output(1)) > 1e-3, axis=1)) < WELL_APART:
            return True
        return within_budget(self.leakage(point, budget, given=True), budget) is not False

    def variance_kept(self, point: Point) -> float:
        scored = ~self._fitted if self.n_held_out else self._fitted
        x, z, weights = (
            self._output(0)[scored],
            self._output(point.tau)[scored],
            self._weights[scored],
        )
        z = self.fit.narrowing(point.rank)(z) if point.rank else z
        spread = weights @ np.sum((x - np.average(x, 0, weights)) ** 2, axis=1)
        return float(1 - weights @ np.sum((z - x) ** 2, axis=1) / (spread or 1))

    def _probed(self, point: Point, given: bool) -> Array:
        z = self._output(point.tau)
        if given:
            z = z + (2 * point.tau - 1) * (self._given - self._output(1))
        if point.rank is None:
            return z
        narrowing = self.fit.narrowing(point.rank)
        if 4 * point.rank > z.shape[1]:
            return narrowing(z)
        # A few coordinates say the same for less. Turned at random, they have like spreads, so the
        # probes' standardising keeps their distances as it keeps those in X's columns.
        turn = ortho_group.rvs(point.rank, random_state=0) if point.rank > 1 else np.ones((1, 1))
        return z @ narrowing.axes @ turn

    def _output(self, tau: float) -> Array:
        """In the fit's units."""
        if tau not in self._outputs:
            self._outputs[tau] = self._erased(tau)
        return self._outputs[tau]

    @cached_property
    def _given(self) -> Array:
        return self._erased(1, self._rows.s)

    def _erased(self, tau: float, s: pl.DataFrame | None = None) -> Array:
        """The rounding of the output counts, since it may hide a small mark or be one."""
        return replace(self._x, numbers=self.fit.at(tau)(self._x, s), dtype=np.float32)[:]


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
    bins = (
        pl.Series(name, np.searchsorted(cuts, new[name])) for name, cuts in groups.edges.items()
    )
    groups = replace(
        groups, keys=(*groups.keys, *new.with_columns(bins).unique().sort(pl.all()).rows())
    )
    codes, newcomers, caveats = groups.codes(s), [], []
    for code, name in enumerate(groups.names[n_known:], n_known):
        rows = np.flatnonzero(codes == code)
        if len(rows) < SMALLEST_CELL:
            raise InputError(
                f"The new group {name!r} has {len(rows)} rows, too few to hide in. Pass at least "
                f"{SMALLEST_CELL}, and better a few hundred."
            )
        own, one_cell = x[rows], np.zeros_like(rows)
        centred = own - np.median(own, axis=0)
        own = own[Fence.of(centred, one_cell).contains(centred, one_cell)]
        newcomers.append(newcomer(model, own))
        # The fitted groups' means are known far better, so only this one's error counts.
        if (auc := ndtr(np.sqrt(model.rank / (2 * len(own))))) > budget + TOLERANCE:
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
