"""A frontier in plain words. It says what was measured, and never that a model is fair."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import floor
from typing import Any, TypeAlias

from invarep._display import figure, ratio_text
from invarep._errors import counted
from invarep.auditing.result import Audit, Comparison
from invarep.auditing.tables import UTILITIES
from invarep.frontier.tradeoff import AS_ACCURATE, UNCONSTRAINED, Point, SwapSet, Tradeoff, Verdict
from invarep.models.leakage import RELATED_ROWS, certificate_sentence
from invarep.report.audit_findings import gap_caveats, joined, ratio_findings, who_differs
from invarep.report.measures import (
    DIALS,
    Measure,
    as_option,
    capital,
    measures_of,
    value_text,
    with_interval,
)

Spelling: TypeAlias = Callable[[str], str]
"""From a parameter's name to what the reader would type: `str` in Python, or `as_option`."""

SEEN_BEFORE = "A compared model that was trained on these rows looks better here than it is."

NOTICEABLE_FALL, NEGLIGIBLE_RISE = 0.01, 0.1
"""A fall in a selection rate, and the share of it under which a rise counts as lifting nobody."""

LARGE_GROUP = 150
"""With fewer rows, a group's rate has a standard error of up to 0.04 or more."""

NEARLY_ALL = 0.98

BOUNDED = {"max_gap": "gap", "min_ratio": "ratio", "max_leakage": "probe_auc"}
"""The measure that each dial is a budget for."""


def frontier_findings(tradeoff: Tradeoff, spell: Spelling = str) -> list[str]:
    """Those of the chosen point, then of each compared model."""
    findings = Finding(tradeoff, tradeoff.points[tradeoff.chosen], spell).paragraphs()
    findings += [" ".join(verdict_sentences(verdict)) for verdict in tradeoff.verdicts]
    return findings + [SEEN_BEFORE] * (len(tradeoff.curves) > 1)


@dataclass(frozen=True)
class Finding:
    """What there is to say of one point, beside the one with no budget."""

    tradeoff: Tradeoff
    point: Point
    spell: Spelling = as_option

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return measures_of(self.tradeoff)

    def paragraphs(self) -> list[str]:
        """The first says what the point costs, and the first two hold every caveat."""
        paragraphs = self._of_encoder() if self.tradeoff.encodes else self._of_predictor()
        return [" ".join(sentences) for sentences in paragraphs if sentences]

    def _of_encoder(self) -> list[list[str]]:
        return [[*self._cost(), *self._hiding()], [*self._downstream()]]

    def _of_predictor(self) -> list[list[str]]:
        audit, free, cost = self.point.audit, self.tradeoff.free.audit, [*self._cost()]
        assert audit
        assert free
        doubts, ratios, who = _doubts(audit), ratio_findings(audit), _who_differs(free, audit)
        price = [*self._nearly_constant(audit), *levelling_down(free, audit)]
        if list(self.measures)[1] == "ratio":
            gap = f"The {self._stated(self.measures['gap'])}."
            paragraphs = [cost + _ratio_caveats(audit), ratios + price, [gap, *doubts, *who]]
        else:
            paragraphs = [cost + doubts, who + price, ratios]
        if audit.classes and audit.favorable_label is None:
            option = self.spell("favorable_label")
            paragraphs[1].append(f"For impact ratios, name the good class with {option}.")
        return [*paragraphs, [*self._selection()], [*self._drivers()]]

    def _cost(self) -> Iterator[str]:
        tradeoff, point, free = self.tradeoff, self.point, self.tradeoff.free
        utility, across, *_ = self.measures.values()
        value, is_free = utility.text(free), point is free
        if (audit := free.audit) and free.utility_range:
            n_missing = counted(audit.n_rows - audit.n_outcomes, "test row has", "test rows have")
            value += f", since {n_missing} no outcome,"
        elif audit and audit.n_outcomes < audit.n_rows and tradeoff.task != "eraser":
            value += " on the rows with an outcome"
        yield (
            f"{setting_title(tradeoff.dial, free.setting)}, {utility.title} is {value} and the "
            f"{across.title} is {_measured(across, free, with_ends=is_free)}."
        )
        setting = capital(setting_name(tradeoff.dial, point.setting))
        name = "that" if tradeoff.encodes else f"the {across.short}"
        moves = f"{setting} takes {name} to {_measured(across, point)}"
        if (point.utility, across.value(point)) == (free.utility, across.value(free)):
            yield from [f"{setting} changes neither."] * (not is_free)
        elif point.difference and point.difference.n_undecided:
            yield f"{moves} and changes {utility.title} by {_change(point.difference)}."
            yield from _break_even(point.difference, "this model", "the one with no budget")
        elif point.utility_range:
            yield f"{moves}, with {utility.title} {utility.text(point)}."
        else:
            loss = round(free.utility, 3) - round(point.utility, 3)
            price = f"{loss:.3f} in" if loss > 0 else "no"
            yield f"{moves} and costs {price} {utility.title}, leaving {utility.text(point)}."
        low, high = across.interval(point) or (0, 1)
        is_missed = high < point.setting if across.name == "ratio" else low > point.setting
        if is_missed and BOUNDED.get(tradeoff.dial) == across.name:
            yield "On these rows it misses its budget by more than chance explains."
        baseline, level = baseline_name(tradeoff), tradeoff.constant_utility
        if baseline and point.utility_interval[0] <= level:
            yield f"That is not clearly better than a {baseline} ({level:.3f})."

    def _nearly_constant(self, audit: Audit) -> Iterator[str]:
        rates = getattr(audit.overall, "class_rates", None)
        if self.tradeoff.selection_rate is None and rates and max(rates) >= NEARLY_ALL:
            label = audit.classes[rates.index(max(rates))]
            yield f"It gives “{label}” to {max(rates):.1%} of the rows, which makes any gap small."
            if audit.favorable_label is not None:
                yield f"To compare models that could be used, set {self.spell('selection_rate')}."

    def _selection(self) -> Iterator[str]:
        point, free = self.point, self.tradeoff.free
        for name in ("selection_rate", "bad_rate", "auc"):
            if (measure := self.measures.get(name)) and measure.is_known(point):
                rows = " on the rows with an outcome" * bool(name == "auc" and point.utility_range)
                before = f", against {measure.text(free)} with no budget" * (point is not free)
                yield f"The {measure.title}{rows} is {measure.text(point)}{before}."

    def _drivers(self) -> Iterator[str]:
        if columns := ", ".join(f"“{one.column}” ({one.share:.0%})" for one in self.point.drivers):
            yield (
                "The budget works through features that go with the sensitive attribute. The share "
                f"of its correction that one column explains alone is highest for {columns}."
            )

    def _hiding(self) -> list[str]:
        if not (found := self.point.leakage):
            return ["The test rows are too few to probe, so it is not known what is hidden."]
        if found.related_rows:
            return [RELATED_ROWS]
        best, (_, high) = found.probes[0], found.auc_interval or (0, 1)
        if best.strength > best.luck:
            within = "" if best.within is None else f" within class “{best.within}”"
            sentence = f"The {best.probe} probe can read “{best.attribute}”{within}."
        else:
            sentence = f"No probe beats luck, which does not rule out an AUC of {high:.3f}."
        return [sentence, *[certificate_sentence(found)] * (self.tradeoff.task == "encoder")]

    def _downstream(self) -> Iterator[str]:
        """What becomes of an index, or a model, that is built on the output."""
        point, audit = self.point, self.point.audit
        if point.neighbors_kept is not None:
            yield f"Rows keep {point.neighbors_kept:.0%} of their nearest neighbours."
        if audit is None:
            return
        if downstream := self.measures.get("downstream_utility"):
            known = " that have an outcome" * (audit.n_outcomes < audit.n_rows)
            yield (
                f"A linear model that was trained on the original rows has {downstream.short} "
                f"{downstream.text(point)} on the erased ones{known}, against "
                f"{downstream.text(self.tradeoff.free)} before."
            )
        model = "Its" if downstream else "With a linear model on z, the"
        yield from (f"{model} {self._stated(self.measures['gap'])}.", *_doubts(audit))

    def _stated(self, measure: Measure) -> str:
        return f"{measure.title} is {_measured(measure, self.point)}"


def verdict_sentences(verdict: Verdict) -> tuple[str, str]:
    """The answer, and its grounds."""
    name, ours, theirs = f"“{verdict.name}”", verdict.rival, verdict.compared
    utility, difference = UTILITIES[ours.utility_name], verdict.difference
    ends, is_partial = difference.utility_range, ours.n_outcomes < ours.n_rows
    is_open = is_partial and (ends is None or ends[0] < -AS_ACCURATE)
    doubt = "the outcomes are missing that would" if is_open else "the test rows are too few to"
    answer = {
        "found": f"A model exists that is as accurate as {name}, with a smaller gap.",
        "possible": f"A model with a smaller gap than {name} exists, but {doubt} show whether it "
        "is as accurate.",
        "not_found": f"No model was shown to be as accurate as {name} with a smaller gap, which "
        "does not prove that none exists.",
    }[verdict.outcome]

    figures = zip(_headline(ours).items(), _headline(theirs).values(), strict=True)
    pairs = [f"{what} {own} against {other}" for (what, own), other in figures if own and other]
    gap = with_interval(difference.gap.value, difference.gap.interval, "+.3f")
    grounds = [
        f"The best rival has {joined(pairs)}. Paired on the same {theirs.n_rows:,} test rows, the "
        f"difference is {_change(difference)} in {utility} and "
        f"{'not measurable' if None in (ours.gap, theirs.gap) else gap} in the gap. A loss of "
        f"under {AS_ACCURATE} counts as none.",
        *levelling_down(theirs, ours, name),
    ]
    if is_partial and ends is None:
        grounds.append(f"{utility} is known only for the {ours.n_outcomes:,} with an outcome.")
    if verdict.cutoff is not None:
        grounds.append(
            f"The cutoff in use for {name} is unknown, so it is cut at {verdict.cutoff:.6g}: "
            "where it does best or, if a rate is held or outcomes are missing, to select as many "
            "as the model with no budget. Compare its decisions to judge another cutoff."
        )
    return " ".join([answer, *_break_even(difference, "the rival", name)]), " ".join(grounds)


def levelling_down(
    before: Audit, after: Audit, name: str = "the model with no budget"
) -> list[str]:
    """Say so if a gap in the favourable class shrank as the groups' rates fell and none rose."""
    makes_gap = before.contrast and before.contrast.predicted_class
    is_its_gap = len(before.classes) == 2 or makes_gap == before.favorable_label
    if not (before.selection_rate and is_its_gap and before.n_rows == after.n_rows):
        return []
    changes = [
        (new.selection_rate - old.selection_rate, old, new)
        for old, new in zip(_in_gap(before), _in_gap(after), strict=True)
        if old.selection_rate is not None and new.selection_rate is not None
    ]
    if not changes or (after.gap or 0) >= (before.gap or 0):
        return []
    fall, old, new = min(changes, key=lambda change: change[0])
    rise = max(change for change, *_ in changes)
    if -fall < NOTICEABLE_FALL or rise > -fall * NEGLIGIBLE_RISE:
        return []
    lifted = "no group" if rise <= 0 else f"no group by more than {100 * rise:.1f} points"
    return [
        f"Beside {name}, the smaller gap comes from levelling down: it lowers “{old.name}” from "
        f"{old.selection_rate:.1%} to {new.selection_rate:.1%} selected, and lifts {lifted}."
    ]


def swap_sentence(swaps: SwapSet) -> str:
    total = swaps.overall
    return (
        f"Of {total.n_rows:,} test rows it selects {total.n_in:,} that “{swaps.compared}” does not "
        f"(swapped in), and passes over {total.n_out:,} that “{swaps.compared}” selects (swapped "
        "out)."
    )


def title(tradeoff: Tradeoff) -> str:
    if tradeoff.encodes:
        return "What hiding the sensitive attribute costs"
    if tradeoff.dial == "min_ratio":
        return "What a higher ratio between groups costs"
    return "What a smaller gap between groups costs"


def setting_name(dial: str, setting: float) -> str:
    if dial == "tau":
        return f"setting tau to {setting:g}"
    return "no budget" if setting == UNCONSTRAINED[dial] else f"a {DIALS[dial]} of {setting:g}"


def setting_title(dial: str, setting: float) -> str:
    return f"At tau {setting:g}" if dial == "tau" else f"With {setting_name(dial, setting)}"


def baseline_name(tradeoff: Tradeoff) -> str | None:
    """It is measured on the rows with an outcome, and so cannot stand beside a range."""
    if tradeoff.utility_name == "variance_kept" or tradeoff.free.utility_range:
        return None
    if tradeoff.selection_rate is None:
        return "constant prediction"
    return f"random selection of {tradeoff.selection_rate:.1%}"


def _headline(audit: Audit) -> dict[str, str | None]:
    rate, ratio = audit.selection_rate, audit.lowest_ratio
    return {
        UTILITIES[audit.utility_name]: value_text(audit.utility, audit.utility_range, figure),
        "a gap of": None if audit.gap is None else figure(audit.gap),
        "a selection rate of": None if rate is None else f"{rate:.1%}",
        "a lowest ratio of": ratio and ratio_text(ratio.value, audit.min_ratio),
    }


def _change(difference: Comparison) -> str:
    """Of the utility."""
    (low, high), ends = difference.utility.interval, difference.utility_range
    value = value_text(
        difference.utility.value, ends if difference.n_undecided else None, "{:+.3f}".format
    )
    return f"{value} (95% interval {low:+.3f} to {high:+.3f})"


def _break_even(difference: Comparison, ours: str, theirs: str) -> list[str]:
    """What the missing outcomes would have to be."""
    share, n = difference.break_even, difference.n_undecided
    if share is None or share >= 1:
        return []
    claim = "is less accurate than" if share < 0 else "is as accurate as"
    condition = "even if" if share < 0 else "if"
    most = "none" if share < 0.01 else f"at most {floor(100 * share)}%"
    if difference.n_newly_selected == n:
        condition += (
            f" {most} of the {n:,} that it newly selects, whose outcomes are missing, go bad"
        )
    else:
        condition += f" it is wrong on {most} of the {n:,} with no outcome on which they differ"
    return [f"On these rows, {ours} {claim} {theirs} {condition}."]


def _who_differs(free: Audit, audit: Audit) -> list[str]:
    """What makes the gap with no budget and what became of it; and what surely makes it now."""
    first, here = free.contrast, audit.contrast
    if audit is free or first is None or first.value <= 0:
        return who_differs(audit)
    now = _after("Here", who_differs(audit)) if audit.gap_interval[0] > 0 else []
    if first.true_class is not None or not audit.classes:
        return _after("With no budget", who_differs(free)) + now
    (table,) = (table for table in audit.tables if table.columns == first.columns)
    groups: dict[str, Any] = {group.name: group for group in table.groups}
    rates = (groups[name].class_rates for name in (first.group, first.reference))
    low, high = (own[audit.classes.index(first.predicted_class)] for own in rates)
    by = f"by {' and '.join(first.columns)}, " * (len(audit.tables) > 1)
    sentence = capital(
        f"{by}the share given “{first.predicted_class}” goes from {first.rate:.1%} to {low:.1%} "
        f"for “{first.group}”, and from {first.reference_rate:.1%} to {high:.1%} for "
        f"“{first.reference}”."
    )
    is_same = here is None or (
        {here.group, here.reference} == {first.group, first.reference}
        and (len(audit.classes) == 2 or here.predicted_class == first.predicted_class)
    )
    return [sentence] if is_same else [sentence, *now]


def _after(opening: str, sentences: list[str]) -> list[str]:
    return [f"{opening}, {text[:1].lower()}{text[1:]}" for text in sentences[:1]] + sentences[1:]


def _ratio_caveats(audit: Audit) -> list[str]:
    ratio = audit.lowest_ratio
    if ratio is None or ratio.interval == ratio.compared_interval:
        return []
    uncounted = joined(audit.uncounted)
    ends = " to ".join(ratio_text(end, audit.min_ratio) for end in ratio.compared_interval)
    return [f"The ratio's interval allows for {uncounted}; without them it is {ends}."]


def _doubts(audit: Audit) -> list[str]:
    """Where chance matters, say so, and name a small group that makes the gap noisy."""
    noise, sentences = audit.noise_floor or 0, []
    if audit.gap is not None and (audit.gap_interval[0] <= 0 or audit.gap < 2 * noise):
        sentences.append(f"Chance alone would give a gap of about {noise:.3f} on these rows.")
        least, *_, most = sorted(_in_gap(audit), key=lambda group: group.n_rows)
        if least.n_rows < min(LARGE_GROUP, most.n_rows / 2):
            rows = counted(least.n_rows, "test row")
            sentences.append(f"The smallest group in the gap, “{least.name}”, has only {rows}.")
    return sentences + gap_caveats(audit)


def _in_gap(audit: Audit) -> list[Any]:
    """The groups of each attribute, and of their intersection."""
    return [group for table in audit.tables for group in table.groups if group.in_gap]


def _measured(measure: Measure, point: Point, with_ends: bool = True) -> str:
    if not measure.is_known(point):
        return "not measurable"
    ends = " to ".join(measure.ends(point))
    return measure.text(point) + f" (95% interval {ends})" * bool(ends and with_ends)
