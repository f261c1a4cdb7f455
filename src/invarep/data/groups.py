"""How rows fall into groups, and which groups are compared with which."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, get_args

import numpy as np
import polars as pl

from invarep._errors import GROUPS, Argument, InputError, check_choice, counted, listing, suggestion
from invarep._typing import Array, ColumnType, ColumnTypes, Label
from invarep.criteria import Criterion
from invarep.data.frames import MAX_NUMERIC_LEVELS as MAX_NUMERIC_LEVELS
from invarep.data.frames import level_text

MIN_GROUP_SIZE = 30
"""Below this many rows a rate is uncertain by up to 0.18 either way."""

AGE = re.compile(r"\bage\b")
CODE = re.compile(r"(code|zip|district|county|fips|\btract|\bid)$")

YES, NO = {"1", "true", "t", "yes", "y"}, {"0", "-1", "false", "f", "no", "n"}
OPPOSITES = ({"bad", "good"}, {"fail", "pass"}, {"failed", "passed"})
"""The second of each is plainly good only beside the first."""

GOOD = re.compile(
    r"((is|was|loan|application|fully) )?(accept(ed)?|admit(ted)?|approved?|eligible|favou?rable"
    r"|funded|granted|hired?|promoted|qualified|repaid|success(ful)?|paid (off|in full)"
    r"|(?<=fully )paid)"
)
HARM = re.compile(
    r"default|fraud|churn|delinq|dlq|charged? ?off|written ?off|write ?off|bankrupt|foreclos|arrear"
    r"|overdue|past ?due|reject|declin|refus|fail|recid|arrest|offend|offen[cs]e|convict|violen"
    r"|attrit|drop(ped)? ?out|terminat|cancel|evict|readmi|mortal|death|disease|malign|toxic|spam"
    r"|\b(den[iy]|risk|flagged|suspen|unsuccess|unqualif|ineligib|unpaid|(un|dis)approv|exited)"
    r"|\b(bad|late|died|dead|fired|left|loss|no[nt]?|never)\b|^flag$|!="
)
"""A 1 in a column of such a name may be the bad outcome, so the caller is asked."""

NO_ANSWER = re.compile(
    r"\b(unknown|undisclosed|unspecified|unstated|unanswered|undeclared|withheld|n/a"
    r"|no (answer|response)|(prefer|choose|chose|rather)s? not|declines?d? to"
    r"|(do|does|did) ?n.t (wish|want|know|answer|say|disclose|self)"
    r"|not (available|provided|applicable|reported|specified|stated|disclosed|declared|known"
    r"|answered|identified|given|recorded))\b|^(\?|\s*|nan|null|unk|missing|refused|declined)$",
    re.IGNORECASE,
)

REFERENCE = Argument("reference_group")

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Grouping:
    """The intersection of some columns, with the continuous ones cut at their quintiles."""

    columns: tuple[str, ...]
    edges: Mapping[str, tuple[float, ...]]  # for the continuous columns
    keys: tuple[Key, ...]  # one a group: its value, or the number of its bin, in each column

    @classmethod
    def of(cls, frame: pl.DataFrame, types: ColumnTypes = "auto") -> Self:
        return cls.cut(frame, quintiles(frame, types))

    @classmethod
    def cut(
        cls,
        frame: pl.DataFrame,
        edges: Mapping[str, tuple[float, ...]],
        subject: str = "The sensitive attribute",
    ) -> Self:
        """Find the groups that occur in `frame`, in sorted order. Null is a value, sorted last."""
        if not frame.width:
            return cls((), {}, ((),))
        edges = {name: edges[name] for name in frame.columns if name in edges}
        distinct = _binned(frame, edges).unique()
        GROUPS.check(distinct.height, subject)
        keys = distinct.sort(pl.all(), nulls_last=True).rows()
        return cls(tuple(frame.columns), edges, tuple(keys))

    def codes(self, frame: pl.DataFrame) -> Array:
        """Return each row's index in `keys`, or -1 for a group that is not among them."""
        if not self.columns:
            return np.zeros(frame.height, dtype=np.intp)
        binned = _binned(frame[list(self.columns)], self.edges)
        for name, levels in zip(self.columns, zip(*self.keys, strict=True), strict=False):
            if any(isinstance(level, str) for level in levels):  # a number finds its text too
                binned = binned.with_columns(level_text(binned[name]))
        kinds, index = binned.hash_rows(), {key: code for code, key in enumerate(self.keys)}
        prints, firsts = kinds.to_numpy(), kinds.arg_unique().to_numpy()
        firsts = firsts[np.argsort(prints[firsts])]
        codes = np.array([index.get(key, -1) for key in binned[firsts].rows()], np.intp)
        return codes[np.searchsorted(prints[firsts], prints)]

    def margin(self, columns: tuple[str, ...]) -> tuple["Grouping", Array]:
        """The grouping by some of the columns, and the place in it of each of these groups."""
        places = [self.columns.index(column) for column in columns]
        own = [tuple(key[place] for place in places) for key in self.keys]
        keys = sorted(set(own), key=lambda key: [(level is None, level) for level in key])
        edges = {column: self.edges[column] for column in columns if column in self.edges}
        codes = {key: code for code, key in enumerate(keys)}
        return Grouping(columns, edges, tuple(keys)), np.array([codes[key] for key in own])

    @property
    def names(self) -> list[str]:
        """One readable name a group, such as "Female, age 25 to 37"."""
        return [", ".join(map(self._describe, self.columns, key)) for key in self.keys]

    def _describe(self, column: str, value: Any) -> str:
        if value is None:
            return f"{column} unknown"
        if column not in self.edges:
            return value if isinstance(value, str) else f"{column} {value}"
        edges = [f"{edge:.6g}" for edge in self.edges[column]]
        if not edges:
            return f"any {column}"
        if value == 0:
            return f"{column} up to {edges[0]}"
        if value == len(edges):
            return f"{column} over {edges[-1]}"
        return f"{column} {edges[value - 1]} to {edges[value]}"


def column_types(frame: pl.DataFrame, types: ColumnTypes) -> dict[str, ColumnType]:
    """Spell out the caller's choice for each column. Only a numeric one is left "auto"."""
    chosen: list[Any] = list(types) if np.ndim(types) else [types] * frame.width
    if len(chosen) != frame.width:
        given = counted(len(chosen), "type was", "types were")
        raise InputError(f"{given} given for {counted(frame.width, 'column')}. Give one each.")
    spelled: dict[str, ColumnType] = {}
    for column, choice in zip(frame, chosen, strict=True):
        check_choice(f"The type of {column.name!r}", choice, get_args(ColumnType))
        is_numeric = column.dtype.is_numeric() or not column.count()  # a blank batch has no type
        if choice == "continuous" and not is_numeric:
            raise InputError(
                f"Column {column.name!r} holds {column.dtype} values, so it cannot be continuous. "
                "Convert it to numbers, or treat it as categorical."
            )
        spelled[column.name] = choice if is_numeric else "categorical"
    return spelled


def continuous_columns(frame: pl.DataFrame, types: ColumnTypes = "auto") -> list[str]:
    return [
        name
        for name, choice in column_types(frame, types).items()
        if choice == "continuous" or (choice == "auto" and has_many_values(frame[name]))
    ]


def has_many_values(column: pl.Series) -> bool:
    parts = (column.head(10 * MAX_NUMERIC_LEVELS), column)  # the head usually settles it
    return any(part.drop_nulls().n_unique() > MAX_NUMERIC_LEVELS for part in parts)


def possible_codes(
    frame: pl.DataFrame, types: ColumnTypes, responses: Callable[[], Iterable[Array]] | None = None
) -> list[str]:
    """The columns taken for continuous only by their many values, though those may be codes.

    Those are whole numbers, other than ages, that are named as codes or recur. Given `responses`,
    such as the rows' features or predictions, the latter count only where they act as codes.
    """

    def may_be_codes(column: pl.Series) -> bool:
        known = column.drop_nulls()
        if AGE.search(words_of(column.name)) or not (known % 1 == 0).all():
            return False
        if CODE.search(words_of(column.name)):
            return True
        if known.n_unique() > len(known) / 2:
            return False
        rows = column.is_not_null().to_numpy()
        return not responses or any(_act_as_codes(known.to_numpy(), r[rows]) for r in responses())

    undecided = (frame[name] for name, own in column_types(frame, types).items() if own == "auto")
    return [column.name for column in undecided if has_many_values(column) and may_be_codes(column)]


def codes_error(column: str) -> InputError:
    return InputError(
        f"{column!r} holds more than {MAX_NUMERIC_LEVELS} different whole numbers, which may be "
        "codes. Read as a quantity, codes would hide how their groups differ. If they are codes, "
        "pass ",
        Argument("sensitive_type", "categorical"),
        ". If not, pass ",
        Argument("sensitive_type", "continuous"),
        ".",
    )


def _act_as_codes(values: Array, responses: Array) -> bool:
    """Whether neighbouring values differ in the responses nearly as much as any two do.

    This is an analysis of variance: what the single values explain, beyond what neighbouring pairs
    of them do. A quantity may jump, at a threshold or at 0, but that shows in only one of the two
    ways to pair the values. The columns are pooled, and tested as if they were one.
    """
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    order = np.argsort(codes, kind="stable")
    z = responses.reshape(len(values), -1)[order].astype(np.float64)
    z = ((z - z.mean(axis=0)) / z.std(axis=0).clip(min=1e-30)).clip(-3, 3)  # no tail decides
    z -= z.mean(axis=0)
    sums = np.add.reduceat(z, np.cumsum(sizes) - sizes)

    def between(starts: Array) -> float:
        return np.sum(np.add.reduceat(sums, starts) ** 2 / np.add.reduceat(sizes, starts)[:, None])

    each = np.arange(len(sizes))
    single, paired = between(each), max(between(each[::2]), between(np.r_[0, each[1::2]]))
    noise, freedom = (np.sum(z**2) - single) / (len(z) - len(sizes)), len(sizes) // 2
    rough, explained = single - paired - freedom * noise, single - (len(sizes) - 1) * noise
    return bool(rough > max(explained / 8, 5 * noise * np.sqrt(2 * freedom)))


def quintiles(
    frame: pl.DataFrame, types: ColumnTypes, weights: Array | None = None
) -> dict[str, tuple[float, ...]]:
    """The `quintile_edges` of each continuous column."""

    edges = {}
    for name in continuous_columns(frame, types):
        known = None if weights is None else weights[frame[name].is_not_null().to_numpy()]
        edges[name] = quintile_edges(frame[name].drop_nulls().to_numpy(), known)
    return edges


def quintile_edges(values: Array, weights: Array | None = None) -> tuple[float, ...]:
    """Return the upper ends of all bins but the last. Ties merge bins, and none is empty."""
    below_top = values[values < values.max()] if len(values) else values
    if len(below_top) == 0:
        return ()
    edges = np.quantile(values, [0.2, 0.4, 0.6, 0.8], method="inverted_cdf", weights=weights)
    return tuple(np.unique(np.minimum(edges, below_top.max())).astype(float).tolist())


def favorable_index(
    classes: Sequence[Label], favorable_label: Label | None = None, name: str = ""
) -> int | None:
    """Find the good outcome among the classes of the column `name`, or None if nothing tells it.

    Unless it is named, it is the one class that is a plainly good word. Or it is 1, true or yes,
    where the column is not named as a harm or a negation.
    """
    if favorable_label is not None:
        if favorable_label not in classes:
            raise InputError(
                f"The favourable label {favorable_label!r} is not a class of the target. "
                + suggestion(favorable_label, classes)
            )
        return list(classes).index(favorable_label)
    words = [str(label).strip().lower().removesuffix(".0") for label in classes]
    good = [names_good(str(label)) for label in classes]
    if not (any(good) or HARM.search(words_of(name))):
        alone = set(words) <= YES | NO  # beside 2, or as a grade, "1" and "t" say nothing
        good = [word in (YES if alone else ("yes", "true")) for word in words]
    if set(words) in OPPOSITES:
        good = [word == max(words) for word in words]
    return good.index(True) if sum(good) == 1 else None


def favorable_mask(
    classes: Sequence[Label],
    favorable_label: Label | None,
    name: str,
    needed_by: str | Argument | None = None,
) -> Array:
    """Mark the favourable class. With none, stop if it is needed, or let the last stand in."""
    index = favorable_index(classes, favorable_label, name)
    if index is None and needed_by:
        raise no_favorable_error(classes, needed_by)
    return np.arange(len(classes)) == (len(classes) - 1 if index is None else index)


def names_good(text: str) -> bool:
    """Whether a class, or the name of a column of yes and no, is a plainly good outcome."""
    return bool(GOOD.fullmatch(words_of(text)))


def no_favorable_error(classes: Sequence[Label], what: str | Argument) -> InputError:
    return InputError(
        what,
        f" needs to know the good outcome, and nothing says which of {listing(classes)} that is. "
        "Name it with ",
        Argument("favorable_label"),
        ".",
    )


def words_of(name: str) -> str:
    """In lower case with spaces, whether it came as IsApproved or as is_approved."""
    return re.sub(r"[\s_.-]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def _binned(frame: pl.DataFrame, edges: Mapping[str, tuple[float, ...]]) -> pl.DataFrame:
    def cut(column: pl.Series) -> pl.Series:
        bins = np.searchsorted(edges[column.name], column.cast(pl.Float64).to_numpy())
        return pl.Series(column.name, bins).set(column.is_null(), None)

    return pl.DataFrame([cut(column) if column.name in edges else column for column in frame])


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of one attribute, or of an intersection, and which of them can be compared.

    The fit and the audit both ask this. A row that lacks an attribute is in an unknown group
    wherever that attribute plays a part, and counts like any other row wherever it does not.
    A level such as "Not stated" is a group, so that no list of words can take rows out of a gap or
    a budget. It is only no yardstick: an audit takes no ratio against it.
    """

    columns: tuple[str, ...]
    names: list[str]
    unknown: Array  # (groups,): some column is missing
    unstated: Array  # (groups,): some column says that no answer was given
    sizes: Array  # (classes + 1, groups): the rows of each class, and last those with no outcome
    min_size: int
    reference: str | None = None  # the group that the others are compared with, if one is named

    @classmethod
    def of(
        cls, grouping: Grouping, sizes: Array, min_size: int, references: Mapping[str, Any]
    ) -> Self:
        """`references` are as `reference_values` returns them."""
        names = grouping.names if grouping.columns else ["all rows"]
        place = _find_reference(grouping, references)
        unknown = np.array([None in key for key in grouping.keys])
        unstated = _unstated(grouping) & (np.arange(len(names)) != place)
        reference = None if place is None else names[place]
        return cls(grouping.columns, names, unknown, unstated, sizes, min_size, reference)

    def at(self, places: Array) -> Self:
        return replace(
            self,
            names=[self.names[place] for place in places],
            unknown=self.unknown[places],
            unstated=self.unstated[places],
            sizes=self.sizes[:, places],
        )

    @cached_property
    def compared(self) -> Array:
        """(groups,): those that are known, and large enough over all their rows."""
        return (self.sizes.sum(axis=0) >= self.min_size) & ~self.unknown

    def cell_sizes(self, criterion: Criterion, is_favorable: Array) -> Array:
        """(strata, groups): the rows of each cell whose group is known."""
        return criterion.cell_sizes(self.sizes, is_favorable) * ~self.unknown

    def large_cells(self, criterion: Criterion, is_favorable: Array) -> Array:
        """(strata, groups): the cells that can be compared."""
        return self.cell_sizes(criterion, is_favorable) >= max(self.min_size, 1)


def _unstated(grouping: Grouping) -> Array:
    """Beside just one other level, such words are what is being compared."""
    marks = np.zeros(len(grouping.keys), bool)
    for levels in zip(*grouping.keys, strict=True):
        words = {level for level in levels if isinstance(level, str)}
        silent = {word for word in words if NO_ANSWER.search(word.replace("_", " "))}
        if len(words - silent) > 1:
            marks |= [level in silent for level in levels]
    return marks


def families(columns: Sequence[str], intersections: bool) -> list[tuple[str, ...]]:
    """The sets of columns whose groups are compared: all together, or each by itself."""
    return [tuple(columns)] if intersections else [(column,) for column in columns]


def reference_values(columns: tuple[str, ...], reference_group: Any) -> dict[str, Any]:
    """Spell the caller's reference group as a value for each of some columns."""
    if reference_group is None:
        return {}
    if not isinstance(reference_group, Mapping):
        if len(columns) > 1:
            raise InputError(
                REFERENCE,
                f" is {reference_group!r}, but there are several attributes. Give a value for each "
                f"by name: {listing(columns)}.",
            )
        return {columns[0]: reference_group}
    values = {str(column): value for column, value in reference_group.items()}
    if unknown := [column for column in values if column not in columns]:
        raise InputError(
            REFERENCE,
            f" names {unknown[0]!r}, which is not an attribute. {suggestion(unknown[0], columns)}",
        )
    return values


def _find_reference(grouping: Grouping, values: Mapping[str, Any]) -> int | None:
    """Return the group that has these values, or None if they say nothing of its columns."""
    unnamed = [column for column in grouping.columns if column not in values]
    if len(unnamed) == len(grouping.columns):
        return None
    if unnamed:
        raise InputError(
            REFERENCE,
            f" gives no value for {listing(unnamed)}. Add one, or compare each attribute by "
            "itself with ",
            Argument("intersections", False),
            ".",
        )
    key = tuple(_level(grouping, column, values[column]) for column in grouping.columns)
    if key not in grouping.keys:
        raise InputError(REFERENCE, f" is {key!r}, which no row has. Choose another.")
    return grouping.keys.index(key)


def _level(grouping: Grouping, column: str, value: Any) -> Any:
    """A column's level as the keys hold it. Text, as from a command line, finds a number too."""
    if column in grouping.edges:
        try:
            return int(np.searchsorted(grouping.edges[column], float(value)))
        except (TypeError, ValueError):
            raise InputError(
                REFERENCE,
                f" is {value!r}, but {column!r} is continuous. Give a number within the fifth of "
                "the rows to compare with.",
            ) from None
    levels = list(dict.fromkeys(key[grouping.columns.index(column)] for key in grouping.keys))
    for level in levels:
        if level == value or value in _spellings(level) or level in _spellings(value):
            return level
    raise InputError(
        REFERENCE, f" is {value!r}, which is not a value of {column!r}. {suggestion(value, levels)}"
    )


def _spellings(level: Any) -> list[str]:
    text = str(level)
    return [text, text.lower(), text.removesuffix(".0")] if isinstance(level, Real) else [text]
