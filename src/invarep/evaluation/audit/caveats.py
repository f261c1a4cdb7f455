"""What an audit leaves out or cannot know, in the words of its warnings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from invarep._errors import InputError, Message, Parameter, listing
from invarep._typing import Array, Label
from invarep.criteria import Criterion
from invarep.data.groups import codes_note
from invarep.evaluation.audit.attributes import Attributes
from invarep.evaluation.audit.criterion_gap import CriterionGap
from invarep.evaluation.audit.partition import Partition
from invarep.evaluation.audit.rows import AuditedRows
from invarep.metrics.cells import Cells, Sampling
from invarep.metrics.strata import Contrast, too_few_rows

NO_ANSWER = re.compile(
    r"\b(unknown|undisclosed|unspecified|missing|refused|declined?|no (answer|response)|n/a"
    r"|(prefer|choose|do|rather) not|don.t (wish|want|know)|withheld|unanswered|undeclared"
    r"|not (available|provided|applicable|reported|specified|stated|disclosed|declared|known"
    r"|answered|identified))\b|^(\?|na|null|unk)$",
    re.IGNORECASE,
)


def check_comparable(attributes: Attributes) -> None:
    judged, rows = attributes.judged, attributes.shown[0].counted_rows
    if all(partition.compared.sum() < 2 for partition in judged):
        raise too_few_rows(judged[0].min_size, f"{rows} to compare")
    for partition in judged:
        if partition.reference not in (None, *compress(partition.names, partition.compared)):
            raise InputError(
                f"The reference group {partition.reference!r} has fewer than "
                f"{max(partition.min_size, 1):,} {rows}. Choose a larger one, or lower ",
                Parameter("min_group_size"),
                ".",
            )


def of_groups(
    attributes: Attributes,
    criterion: Criterion,
    small: Sequence[str],
    overlooked: Contrast | None = None,
) -> tuple[str, ...]:
    first, notes = attributes.shown[0], list[str](map(codes_note, attributes.coded))
    if small:
        size = f"{first.min_size:,} {first.counted_rows}{' in a class' * criterion.by_class}"
        notes.append(f"Groups with fewer than {size} are left out of the gap: {listing(small)}.")
    if notes and overlooked:
        pair = f"{overlooked.group!r} and {overlooked.reference!r}"
        notes[-1] = Message(
            notes[-1], f" Yet {pair} differ by {overlooked.value:.3f}, beyond chance."
        )
    for partition in attributes.judged:
        if missing := int(partition.cells.counts[partition.unknown].sum()):
            notes.append(
                f"The sensitive attribute is missing in {missing:,} row{'s' * (missing > 1)}, left "
                f"out of the gap: {listing(compress(partition.names, partition.unknown))}."
            )
    singles = [p for p in attributes.shown if len(p.columns) == 1 and isinstance(p.cells, Cells)]
    names = (name for p in singles for name in compress(p.names, ~p.unknown))
    return (*notes, *of_non_answers(names))


def of_non_answers(groups: Iterable[object]) -> Iterator[str]:
    if named := sorted({g for g in groups if isinstance(g, str) and NO_ANSWER.search(g)}):
        values = ",".join(f'"{group}"' if "," in group else group for group in named)
        yield (
            f"{listing(named)} {'is' if len(named) == 1 else 'are'} compared like any other group. "
            f"If it only means no answer, make it a missing value, as --missing {values!r} does."
        )


def of_outcomes(rows: AuditedRows, predicted: Array) -> tuple[str, ...]:
    if rows.known.all() or not rows.known.any():
        return ()
    note = f"The outcome is known in {rows.known.sum():,} of {len(predicted):,} rows"
    if not rows.classes:
        return (f"{note}. R² and the errors rest on those; all else uses every row.",)
    seen = Cells.of(predicted, Sampling(np.ones(len(predicted)))).means(rows.known)
    if len(rows.classes) == 2 == np.count_nonzero(~np.isnan(seen)):
        shares = [f"{seen[k]:.0%} of those given {rows.classes[k]!r}" for k in (1, 0)]
        note += ": " + " and ".join(shares)
    return (
        f"{note}. Accuracy and error rates rest on those alone; rates and ratios use every row. "
        "Outcomes that are seen only for the approved are selective, and say nothing of the rest.",
    )


def obstacle(
    criterion: Criterion, gap: CriterionGap, partition: Partition, unobserved: Sequence[Label]
) -> str | None:
    """Why a gap is not measurable, completing "because ...", if it is not."""
    if criterion.by_class and not partition.rows.known.any():
        return "no outcome is known"
    if criterion.by_class and unobserved:
        return f"next to no outcome is known for the rows given {listing(unobserved)}"
    if gap.counted is None:
        where = " with the same outcome" if criterion.by_class else " in the same stratum"
        return f"no two groups to compare have {partition.min_size:,} rows each{where}"
    return None


def uncounted(attributes: Attributes, gap: CriterionGap) -> tuple[str, ...]:
    """What a gap's interval allows for, though its value does not."""
    parts = [f"the groups with too few rows ({listing(gap.small, most=2)})"] if gap.small else []
    parts += ["the rows without an outcome"] if gap.is_open else []
    return (
        *parts,
        *(f"the single values of {name!r}, which may be codes" for name in attributes.coded),
    )
