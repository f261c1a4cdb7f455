"""What probes found of the sensitive attribute in a representation."""

import math
from dataclasses import dataclass
from typing import Any, final

from invarep._display import figure, text_table, to_plain
from invarep._errors import listing
from invarep._typing import Label

TWO_SIDED_95 = 1.96

RELATED_ROWS = (
    "A probe scored far below chance, so these figures do not show that the attribute is hidden. "
    "Related rows, such as copies or translations, were on both sides of a split, or the encoder "
    "was fitted on the rows that were probed."
)


@dataclass(frozen=True)
class Dependence:
    """A kernel measure, with its mean when the sensitive attribute is shuffled."""

    value: float
    noise_floor: float


@dataclass(frozen=True)
class ProbeScore:
    """How well one probe reads one attribute.

    Every attribute has `auc`, where chance is 0.5. A categorical one also has `accuracy`, and a
    continuous one `r2` and `rank_correlation`, which is all that release 1.1 stored of it.
    """

    probe: str
    attribute: str
    within: Label | None  # the class, if only one class's rows were scored
    chance_margin: float  # 1 time in 40, luck lifts one of a result's probes by its margin
    auc: float | None = None
    accuracy: float | None = None
    chance_accuracy: float | None = None  # the largest group's share
    r2: float | None = None
    rank_correlation: float | None = None
    learned_from: str = "new rows"  # or "fitted rows"; it is always scored on new ones
    standard_error: float = 0.0  # of the AUC

    @property
    def strength(self) -> float:
        """From 0 at chance to 1, for either kind of attribute."""
        return 2 * self.auc - 1 if self.auc is not None else self.rank_correlation or 0.0

    @property
    def luck(self) -> float:
        """The margin, on the scale of `strength`."""
        return self.chance_margin * (1 if self.auc is None else 2)


@final
@dataclass(frozen=True, repr=False)
class Leakage:
    """What probes and kernel measures find of a sensitive attribute in a representation.

    Attributes
    ----------
    n_rows : int
        The new rows looked at.
    criterion : str
    auc : float or None
        The best probe's AUC, less what being the best of several owes to luck. Chance is 0.5.
        For groups it is the mean of each against the rest. For a continuous attribute it is the
        mean over its cuts, about (1 + rank correlation) / 2, or if higher the AUC for its distance
        from the median, or for its fifths. `max_leakage` bounds this figure.
    certified_gap : float or None
        With probability 0.95 no model of z, however strong, has a larger gap between two groups
        under the criterion. A continuous attribute is cut into fifths. The rows, or their
        subjects, must be independent.
    uncertified : str or None
        Why there is no `certified_gap`.
    accuracy, chance_accuracy : float or None
        The accuracy that is furthest above the largest group's share, with that share. None if
        no categorical column was probed.
    r2, rank_correlation : float or None
        The highest of each (chance is 0). None if no continuous column was probed.
    auc_interval, rank_correlation_interval : (float, float) or None
        95% intervals for the best probe's figure, which allow for taking the best of several.
    hsic, kcc : Dependence or None
        `value` and `noise_floor`; under a conditional criterion, their mean over the classes.
        None in a fitted estimator's `leakage_`.
    probes : tuple of ProbeScore
        Every probe's scores on every attribute, strongest first. Those on a single class, and on
        each subject's rows together, are listed where they are beyond luck. Empty if nothing was
        measured: the rows were too few, or the model was stored by release 1.0.
    related_rows : bool
        Whether a probe scored far below chance. The intervals then reach up to 1.
    not_probed : tuple of str
        Groups with too few rows or subjects.
    """

    n_rows: int
    criterion: str
    auc: float | None = None
    accuracy: float | None = None
    chance_accuracy: float | None = None
    r2: float | None = None
    rank_correlation: float | None = None
    hsic: Dependence | None = None
    kcc: Dependence | None = None
    probes: tuple[ProbeScore, ...] = ()
    auc_interval: tuple[float, float] | None = None
    rank_correlation_interval: tuple[float, float] | None = None
    related_rows: bool = False
    not_probed: tuple[str, ...] = ()
    certified_gap: float | None = None
    uncertified: str | None = "none was sought"

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data that can be written as JSON."""
        return to_plain(self)

    def __repr__(self) -> str:
        small = [f"Too few rows to probe: {listing(self.not_probed)}."] * bool(self.not_probed)
        if not self.probes:
            return " ".join(["Leakage was not measured.", *small])
        kernels = [
            [name, f"{measure.value:.3g}", f"noise floor {measure.noise_floor:.3g}"]
            for name, measure in (("HSIC", self.hsic), ("KCC", self.kcc))
            if measure
        ]
        head = f"Leakage on {self.n_rows:,} new rows: the best probe has {best_figures(self)}."
        if self.auc and self.auc < max(score.auc or 0 for score in self.probes):
            head += "\nThe luck of being the best is taken out of that AUC, and not of the table's."
        notes = [head, certificate_sentence(self), *[RELATED_ROWS] * self.related_rows, *small]
        tables = [[_cells(score) for score in self.probes], kernels]
        return "\n\n".join(["\n".join(notes), *map(text_table, filter(None, tables))])


NOT_MEASURED = Leakage(0, "")


def best_figures(found: Leakage) -> str:
    """Such as "AUC 0.531 [0.498, 0.553] (chance 0.5)"."""
    if found.auc is None:
        correlation = figure(found.rank_correlation, found.rank_correlation_interval or ())
        return f"rank correlation {correlation} (chance 0)"
    return f"AUC {figure(found.auc, found.auc_interval or ())} (chance 0.5)"


def certificate_sentence(found: Leakage) -> str:
    if found.certified_gap is None:
        return f"There is no certified gap: {found.uncertified}."
    gap = "a parity gap" if found.criterion == "demographic_parity" else "a gap within a class"
    bound = math.ceil(found.certified_gap * 1000) / 1000
    return (
        f"Certified: no model of z has {gap} above {bound:.3f}, with probability 0.95, "
        "if the rows or their subjects are independent."
    )


def _cells(score: ProbeScore) -> list[str]:
    subject = score.attribute + ("" if score.within is None else f" in class {score.within}")
    probe = score.probe + ("" if score.learned_from == "new rows" else ", from the fitted rows")
    if score.accuracy is None:
        other = f"rank correlation {figure(score.rank_correlation)}, R2 {figure(score.r2)}"
    else:
        other = f"accuracy {figure(score.accuracy)} (chance {figure(score.chance_accuracy)})"
    auc = f"AUC {figure(score.auc)} (chance 0.5 +- {figure(score.chance_margin)})"
    return [subject, probe, "" if score.auc is None else auc, other]
