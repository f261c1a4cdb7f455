"""`InvariantEncoder` at any budget: from ridge scores to z, and what is left to read in it.

Two ridge regressions give t, which is what z should keep of a row, and M, which is what the row
tells of the attribute. z is t itself where that keeps the budget. Otherwise it is the centre of a
code that `quantizer` chooses from both, at the point that `selection` finds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from sklearn.utils.extmath import randomized_svd

from invarep._errors import COMPONENTS, Argument, Message, check_auc, check_count, check_share
from invarep._typing import Array
from invarep.data.rows import Rows
from invarep.data.schema import Features
from invarep.encoders.held_out import held_out_rows, measure_leakage, within_budget
from invarep.encoders.invariant.quantizer import CodingProblem, principal_axes
from invarep.encoders.invariant.selection import UNPROVEN, Candidate, CodeSearch
from invarep.fit.labels import Labels
from invarep.fit.path import KernelPath, Solution
from invarep.fit.sample import Sample
from invarep.fit.scores import ridge_scores
from invarep.fit.settings import KernelSettings
from invarep.fit.statistics import Statistics
from invarep.kernel.features import Linear, Projection, Stacked
from invarep.kernel.moments import contrast
from invarep.models.calibration import Calibration
from invarep.models.encoders import Codebook, InvariantEncoding, Scoring
from invarep.models.leakage import Leakage, best_figures

DEFAULT_LEAKAGE, DEFAULT_COMPONENTS = 0.52, 32

NEXT_TO_NOTHING = 0.03
"""Codes that keep less than this share of what two free codes keep are as good as a constant."""

CONFOUNDED = 0.25
"""The share of a target's variance that an attribute explains if the two agree 3 times in 4."""

SIDE_VARIANCE = 0.1
"""How much keeping X counts beside the target, in columns that the target does not need."""

FAINTEST_FEATURE = 1e-2
"""Directions of phi with less than this share of the largest variance are dropped."""

EVIDENCE, MOST_PRICED = 2, 128
"""Directions of phi get a price if X predicts them by so many standard errors; at most so many."""


@dataclass(frozen=True, kw_only=True)
class InvariantSettings(KernelSettings):
    sample_rows = 50_000
    reserves_from = 5_000  # with fewer subjects, a certificate would say little

    tau: float | None
    max_leakage: float
    n_codes: int | None
    n_components: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau is not None:
            check_share("tau", self.tau)
        check_auc("max_leakage", self.max_leakage)
        if self.n_codes is not None:
            check_count("n_codes", self.n_codes, least=2)
        if self.n_components is not None:
            check_count("n_components", self.n_components, least=1)
            COMPONENTS.check(self.n_components, "The representation")

    @property
    def dial(self) -> str:
        return "max_leakage" if self.tau is None else "tau"


class InvariantPath(KernelPath[InvariantEncoding]):
    task = "encoder"
    needs_target = False
    settings_type = InvariantSettings
    settings: InvariantSettings

    def __init__(self, statistics: Statistics, settings: InvariantSettings) -> None:
        rows = Rows.concatenate(statistics.sums.sample)
        reserved = statistics.plan.reserved(rows)
        self._reserve = Sample(rows[reserved], statistics.plan) if reserved.any() else None
        rows = _unrolled(rows[~reserved] if reserved.any() else rows, settings.sample_rows)
        statistics = replace(statistics, sums=replace(statistics.sums, sample=(rows,)))
        super().__init__(statistics, settings)

        self._sample = sample = statistics.sample
        self._held_out = held_out_rows(sample, settings.seed)
        self._scores = scores = Scores(statistics, settings.n_components)
        self._search = CodeSearch(sample, scores.problem, scores.classes, settings.n_codes)

    def solve(self, setting: float) -> Solution[InvariantEncoding]:
        found, codes = self._solved(setting)
        if found.refusal:
            return found
        leakage = self._leakage(found.model, codes)
        found = self.with_leakage(found, setting, leakage)
        # Without reserved rows the probes read a trial fit, which can leak where this one does not.
        return replace(found, refusal=self._excess(setting, leakage)) if self._reserve else found

    def unprobed(self, setting: float) -> Solution[InvariantEncoding]:
        return self._solved(setting)[0]

    def outputs(self, X: Features) -> Callable[[InvariantEncoding], Array]:
        raw = self._scores.projection(self.schema.encode(X))
        return lambda model: model.codebook(raw) if model.codebook else raw @ self._scores.mixing

    def with_leakage(
        self, found: Solution[InvariantEncoding], setting: float, leakage: Leakage
    ) -> Solution[InvariantEncoding]:
        found = replace(found, model=replace(found.model, leakage=leakage))
        excess = self._excess(setting, leakage)
        return replace(found, caveats=(*found.caveats, excess)) if excess else found

    def _excess(self, setting: float, leakage: Leakage) -> str | None:
        """Say so if held-out rows are surely over the budget."""
        least, _ = leakage.auc_interval or (0, 1)
        if self.settings.tau is not None or least <= setting + 0.02:
            return None
        return Message(
            f"On held-out rows the best probe has {best_figures(leakage)}, which is more than ",
            Argument("max_leakage", setting),
            " and chance explain. Lower it, or if several rows belong together, pass ",
            Argument("subjects"),
            ".",
        )

    def _solved(self, setting: float) -> tuple[Solution[InvariantEncoding], Candidate | None]:
        """Also return the codes, unless z is continuous."""
        scores, search, n_codes = self._scores, self._search, self.settings.n_codes
        has_budget, free = self.settings.tau is None, scores.continuous()
        hides = (setting < 1 if has_budget else setting > 0) and scores.to_z.any()
        if n_codes is None and (not hides or (has_budget and self._is_free(setting))):
            return Solution(free, tuple(scores.zeros())), None
        if has_budget and hides:
            codes = search.within(setting - 0.5)
            if codes is None or codes.explained < NEXT_TO_NOTHING * search.free(2).explained:
                return Solution(free, refusal=_only_a_constant(setting, self.table.labels)), None
        else:
            tau = setting if hides else 0
            chance = np.inf if n_codes or not tau else (DEFAULT_LEAKAGE - 0.5) / tau
            codes = search.at_weight(tau / max(1 - tau, 1e-3), chance)
        caveats = *scores.zeros(), *self._caveats(codes, setting)
        return Solution(scores.coded(codes), caveats), codes

    def _is_free(self, budget: float) -> bool:
        """Whether the continuous z keeps the budget. Probes are dear, so tables of counts go first.

        One is of its codes. The other is of what its exact value tells, to someone who has seen
        the same features before.
        """
        search, problem, sample = self._search, self._scores.problem, self._sample
        kinds = np.unique_all(sample.x.fingerprints())
        recurs = kinds.counts[kinds.inverse_indices] > 1
        looked_up = recurs * (1 + (problem.memberships[:, :1].sum(axis=1) > 0))
        for codes in search.free(search.supported(budget - 0.5)[0]).codes, looked_up:
            if (reading := search.read(codes)).evident and reading.leak > budget - 0.5:
                return False
        found = self._left_out_leakage
        low, high = found.auc_interval or (0, 1)
        # Where probes read anything, more rows would read more. Where X tells nothing, z cannot.
        leeway = 0 if low > 0.5 else UNPROVEN if problem.owners.size else 0.5
        return bool(within_budget(found, budget)) and high <= budget + leeway

    @cached_property
    def _left_out_leakage(self) -> Leakage:
        """Of the continuous z, with each training row scored as if it had been left out."""
        sample, z = self._sample, self._scores.raw @ self._scores.mixing
        return measure_leakage(self.table, sample.rows, z, np.zeros(len(z), bool), sample.shares)

    def _leakage(self, model: InvariantEncoding, codes: Candidate | None) -> Leakage:
        """On the reserved rows or, without any, on some that a trial fit of the prices left out."""
        if codes is None:
            return replace(self._left_out_leakage, uncertified="z is continuous")
        if new := self._reserve:
            z, fitted = model(new.x), np.zeros(len(new.x), bool)
            return measure_leakage(self.table, new.rows, z, fitted, new.shares, uncertified=None)
        sample, problem, trial = self._sample, self._scores.problem, codes.quantizer
        fitted = ~self._held_out
        if trial.weight and fitted.any():
            trial = trial.fitted(problem[fitted], trial.weight)
        z = trial.centres[trial.codes(problem)]
        why = (
            f"a fit keeps rows back for one only from {self.settings.reserves_from:,} subjects "
            "without weights, so run `leakage` on new rows"
        )
        return measure_leakage(self.table, sample.rows, z, fitted, sample.shares, uncertified=why)

    def _caveats(self, codes: Candidate, setting: float) -> Iterator[str]:
        """Say what the rows leave uncertain, and where hiding has cost much."""
        search, n_codes, dial = self._search, len(codes.quantizer), Argument(self.settings.dial)
        if self.settings.tau is None and 0.5 + codes.leak > setting + 0.005:
            yield Message(
                "The rows are too few to show that z keeps ",
                Argument("max_leakage", setting),
                ". It hides what they show, but their sampling error may leave an AUC of about "
                f"{0.5 + codes.leak:.2f}. Add rows, or merge small groups.",
            )
        is_coarse = n_codes < min(8, search.counts[0]) and codes.explained < 0.25
        if is_coarse or n_codes < search.needed:
            yield Message(
                f"z takes only {n_codes} distinct value{'s' * (n_codes > 1)} and keeps "
                f"{codes.explained:.0%} of what there is to keep, since more could not be hidden. "
                "Add rows or features, or loosen ",
                dial,
                ".",
            )
        if (advice := _within_classes(self.table.labels)) and search.problem.owners.size:
            free = search.free(search.needed)
            yield from _confounding(search.problem, free.codes, codes.codes, advice)


class Scores:
    """Ridge scores of the labels and X's leading directions, and the linear maps to t, M and z."""

    def __init__(self, statistics: Statistics, n_components: int | None) -> None:
        sample, labels = statistics.sample, statistics.table.labels
        self.schema, shares = statistics.plan.schema, sample.shares
        width = n_components or min(labels.target.rank or self.schema.width, DEFAULT_COMPONENTS)
        projection, self.gamma, raw = ridge_scores(statistics)
        self.scoring = _scoring(raw, sample, labels)
        if width > labels.target.rank:
            projection, raw = _with_leading_directions(projection, raw, sample, width)
        self.projection, self.raw = projection, raw  # the sample's, each row as if left out
        scores = self.scoring(raw).astype(np.float64)
        self.mean = shares @ scores
        likeliest = scores[:, : self.scoring.n_targets].argmax(axis=1)
        self.classes = likeliest * bool(self.scoring.classes)
        scores -= self.mean

        # z is along the principal axes of t, at unit variance.
        self.to_kept = _kept_directions(labels, shares @ scores**2)
        axes = principal_axes(raw @ self.to_kept, shares)[:, :width]
        scales = np.sqrt(shares @ (raw @ self.to_kept @ axes) ** 2)
        axes = (axes / scales.clip(1e-30))[:, scales > 1e-4 * scales[0]]
        self.to_z = np.pad(axes, [(0, 0), (0, max((n_components or 1) - axes.shape[1], 0))])
        self.mixing = self.to_kept @ self.to_z  # from the raw scores to the continuous z

        directions, slopes, owners = _priced_directions(statistics, raw, scores)
        self.to_memberships = directions * slopes
        constrained = statistics.table.constrained.ravel()[sample.cells]
        self.problem = CodingProblem(
            kept=(scores @ self.to_kept).astype(projection.dtype),
            memberships=(scores @ self.to_memberships).astype(projection.dtype),
            attribute=_attribute(sample, labels, directions).astype(projection.dtype),
            shares=shares,
            strata=np.where(constrained, sample.y.codes * labels.by_class, -1),
            owners=owners,
        )

    def continuous(self) -> InvariantEncoding:
        coefficients = self.projection.coefficients @ self.mixing
        projection = replace(self.projection, coefficients=coefficients)
        return InvariantEncoding(self.schema, self.gamma, projection)

    def coded(self, found: Candidate) -> InvariantEncoding:
        """z is the code's centre, with each column at unit variance."""
        problem, quantizer = self.problem, found.quantizer
        table = problem.means(found.codes, problem.kept @ self.to_z)
        scales = np.sqrt(np.bincount(found.codes, problem.shares) @ table**2)
        table /= np.where(scales > 1e-5, scales, np.inf)
        readers = 2 * self.to_kept @ quantizer.centres.T - self.to_memberships @ quantizer.prices
        offsets, weighted = quantizer.offsets - self.mean @ readers, self.raw.T * problem.shares
        slopes = np.linalg.lstsq(weighted @ self.raw, weighted @ table[found.codes], rcond=1e-6)[0]
        codebook = Codebook(self.scoring, readers, offsets, table, slopes)
        return InvariantEncoding(self.schema, self.gamma, self.projection, codebook)

    def zeros(self) -> Iterator[str]:
        if (used := np.count_nonzero(self.to_z.any(axis=0))) < (width := self.to_z.shape[1]):
            yield Message(
                f"The features can fill only {used} of {width} columns, so the rest of z "
                "is zeros. Add features, or lower ",
                Argument("n_components"),
                ".",
            )


def _scoring(raw: Array, sample: Sample, labels: Labels) -> Scoring:
    """Calibrate the scores of classes and of groups. Those of numbers are left as they are."""
    n_targets, n_rows = labels.target_columns.size, sample.effective_sizes().item()
    classes, cells = (
        Calibration.fit(own, codes, sample.shares, n_rows) if depth == 1 < own.shape[1] else None
        for own, codes, depth in (
            (raw[:, :n_targets], sample.y.codes, labels.target.depth),
            (raw[:, n_targets:], sample.cells, labels.sensitive.depth),
        )
    )
    return Scoring(classes, cells, n_targets)


def _with_leading_directions(
    projection: Projection, raw: Array, sample: Sample, count: int
) -> tuple[Projection, Array]:
    """Add X's principal components to the scores."""
    x = sample.x[:]
    mean = sample.shares @ x
    weighted = ((x - mean) * np.sqrt(sample.shares)[:, None]).astype(projection.dtype)
    axes = randomized_svd(weighted, count, n_iter=3, transpose=False, random_state=0)[2].T
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    wider = Projection(
        Stacked((projection.features, Linear.identity(len(mean)))),
        np.append(projection.mean, mean),
        block_diag(projection.coefficients, axes),
        projection.dtype,
    )
    return wider, np.hstack([raw, x @ axes - mean @ axes])


def _kept_directions(labels: Labels, variances: Array) -> Array:
    """The map from the scores to t: the target's and, more faintly, any of X."""
    variances = np.where(variances > 1e-12, variances, 0)  # or else rounding would pass for t
    target = np.arange(labels.target_columns.size if labels.target.rank else 0)
    side = np.arange(labels.width, len(variances))
    blocks = [
        np.eye(len(variances))[:, columns] * np.sqrt(share / (variances[columns].sum() or np.inf))
        for columns, share in ((target, 1), (side, SIDE_VARIANCE))
    ]
    directions = np.hstack(blocks)
    return directions / (np.sqrt(np.sum(variances @ directions**2)) or 1)


def _priced_directions(
    statistics: Statistics, raw: Array, scores: Array
) -> tuple[Array, Array, Array]:
    """Return the map from the label columns to phi, phi's slopes on its scores, and its strata.

    phi is white within each stratum, so that a small group counts as much as a large one. Only the
    directions that X can be seen to predict are kept: a price on another would only chase noise.
    """
    sample, table, moments = statistics.sample, statistics.table, statistics.covariances.of_labels
    blocks, owners = [np.zeros((raw.shape[1], 0))], []
    for stratum, constrained in enumerate(table.constrained):
        cells = table.labels.sensitive_columns[stratum][constrained]
        if (shares := moments.mean[cells[:, 0]]).any():
            block = contrast(moments, [cells]) / shares.clip(1e-12).repeat(cells.shape[1]) ** 0.5
            variances, axes = np.linalg.eigh(block.T @ moments.covariance() @ block / shares.sum())
            clear = variances > FAINTEST_FEATURE * abs(variances[-1])
            block = block @ axes[:, clear] / np.sqrt(variances[clear])
            block = np.pad(block, [(0, raw.shape[1] - len(block)), (0, 0)])
            blocks.append(block @ principal_axes(scores @ block, sample.shares))
            owners += [stratum] * block.shape[1]
    directions = np.hstack(blocks)
    phi = _attribute(sample, table.labels, directions)
    terms = sample.shares[:, None] * phi * (raw @ directions)  # calibration has seen the labels
    evidence = terms.sum(axis=0) / np.sqrt(1 / sample.copies @ terms**2 + 1e-30)
    seen = np.argsort(-evidence)[: min(np.count_nonzero(evidence > EVIDENCE), MOST_PRICED)]
    estimates = scores @ directions[:, seen]
    slopes = sample.shares @ (estimates * phi[:, seen]) / (sample.shares @ estimates**2)
    return directions[:, seen], slopes, np.array(owners, int)[seen]


def _attribute(sample: Sample, labels: Labels, directions: Array) -> Array:
    """The attribute's label columns times `directions`, without writing those columns out."""
    places = labels.sensitive_columns.reshape(-1, labels.sensitive.depth)[sample.cells]
    terms = zip(sample.s.basis().T, places.T, strict=True)
    return np.asarray(sum(values[:, None] * directions[own] for values, own in terms))


def _unrolled(rows: Rows, most: int) -> Rows:
    """Repeat each row that stands for many, so that some of those can be held out."""
    if (copies := rows.copies()).max() == 1:
        return rows
    pieces = np.ceil(copies * min(most / copies.sum(), 1)).astype(int)
    return replace(
        rows[np.repeat(np.arange(len(rows)), pieces)],
        weights=np.repeat(copies / pieces, pieces),
        positions=range(pieces.sum()),
    )


def _confounding(problem: CodingProblem, before: Array, after: Array, advice: str) -> Iterator[str]:
    """`before` and `after` are the rows' codes, with no weight and with it.

    The part of t that is judged is the one that goes most with the attribute, so that two
    confounded classes are noticed among many others.
    """
    covariances = (problem.kept.T * problem.shares) @ problem.attribute
    part = problem.kept @ np.linalg.svd(covariances, full_matrices=False)[0][:, :1]
    part /= np.sqrt(problem.shares @ part**2)
    shared = np.sum(((part.T * problem.shares) @ problem.attribute) ** 2)
    had, kept = map(replace(problem, kept=part).explained, (before, after))
    if shared > CONFOUNDED and kept < had / 2:
        yield Message(
            "The target is confounded with the sensitive attribute, which explains "
            f"{min(shared, 1):.0%} of its prediction, so hiding one has removed much of the other: "
            f"z keeps {kept:.0%} of that, where it could keep {had:.0%}.",
            advice,
        )


def _only_a_constant(budget: float, labels: Labels) -> str:
    return Message(
        "Only a constant z would keep ",
        Argument("max_leakage", budget),
        ", since all that these features have to keep also gives the sensitive attribute away. "
        "Raise it, or add features.",
        _within_classes(labels),
    )


def _within_classes(labels: Labels) -> str:
    if labels.by_class or not labels.target.rank:
        return ""
    return Message(
        " To hide the attribute within each class and keep the target, ",
        "cut the target into classes and " if labels.target.smooth else "",
        "pass ",
        Argument("criterion", "equalized_odds"),
        ".",
    )
