"""Every option, declared once. The field `max_gap` is the option `--max-gap`.

An option with an `argument` reaches the estimator or the audit under that name, is refused for a
model that lacks it, and stands for it in the library's messages, all with no further code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args, get_origin

import click

from invarep._errors import InputError, check_count, check_valid, listing

FITS, APPLIES = ("frontier", "fit"), ("predict", "transform")
AUDIT, PREDICT, MEASURING = ("audit",), ("predict",), (*FITS, "audit")

# The sections of --help, and the subcommands that take their options.
GENERAL, COLUMNS, FEATURES, MEASURES = "Options", "Columns", "Features", "Measures"
MODEL, READING, PAPER = "Model", "Reading", "Experiment"
SECTIONS = {
    GENERAL: APPLIES,
    COLUMNS: MEASURING,
    FEATURES: FITS,
    MEASURES: MEASURING,
    MODEL: FITS,
    READING: (*MEASURING, *APPLIES),
    PAPER: ("reproduce",),
}


class Declaration(NamedTuple):
    section: str
    commands: tuple[str, ...]
    metavar: str  # empty for a flag
    help: str
    argument: str | None = None  # the Python argument that it is passed on as
    means: Any = None  # that argument's value, for a flag
    needs_classes: bool = False  # whether it makes sense only for a target of classes
    needs: str | None = None  # an option without which it means nothing
    excludes: tuple[str, ...] = ()  # options that it takes the place of
    help_in: tuple[str, str] = ("", "")  # a subcommand in which it means less, and its help there


def option(section: str, metavar: str, help: str, default: Any = None, **more: Any) -> Any:
    """A field of `Options`. With the default `()`, the option can be repeated."""
    declared = Declaration(section, more.pop("only", SECTIONS[section]), metavar, help, **more)
    return field(default=default, metadata={"is": declared})


def flag(section: str, help: str, **more: Any) -> Any:
    return option(section, "", help, False, **more)


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


# fmt: off
@dataclass
class Options:
    """One command line. What was not given, or is not the subcommand's, has its default."""

    command: str
    _: KW_ONLY
    keep: Sequence[str] = option(
        GENERAL, "COLS",
        "Columns to copy to the output, untyped. Text files' cells lose the spaces around them. "
        "In CSV output, text that a spreadsheet would run gets a leading apostrophe.", ())
    scores: bool = flag(
        GENERAL, "Add each class's probability, with and without the correction.", only=PREDICT)
    reasons: int | None = option(
        GENERAL, "N", "For a scorecard, add the N columns that cost each row most.", only=PREDICT)
    points: str | None = option(
        GENERAL, "FILE", "For a scorecard, write its table of points to this .csv file.",
        needs="scorecard", only=("fit",))
    scheduler: str | None = option(
        GENERAL, "ADDRESS", "Work on this Dask cluster.", only=(*FITS, *APPLIES))

    target: Sequence[str] = option(
        COLUMNS, "COL",
        "The outcome: a column, or a condition such as 'grade>=10'. An encoder takes several.", (),
        help_in=("audit", "The true outcome, if it is known: a column, or a condition."))
    sensitive: Sequence[str] = option(
        COLUMNS, "COL",
        "The attribute, or a condition such as 'age>=62'. Repeat it for intersections.", (),
        only=(*MEASURING, "transform"),
        help_in=("transform", "Each row's group, which an eraser otherwise guesses. Repeatable."))
    sensitive_probabilities: Sequence[str] = option(
        COLUMNS, "COLS", "In place of --sensitive: for each group, the probability of being in it.",
        (), only=AUDIT, excludes=("sensitive", "sensitive_type", "groups", "each_attribute"))
    groups: Sequence[str] = option(
        COLUMNS, "COL=A,B", "Use only the rows of these groups. Repeatable.", ())
    favorable: str | None = option(
        COLUMNS, "CLASS",
        "The good outcome, such as 0 where 1 is a default. Without it: 1, true, yes, or a plainly "
        "good word such as approved.", argument="favorable_label", needs_classes=True)
    target_type: Literal["auto", "categorical", "continuous"] = option(
        COLUMNS, "TYPE",
        "categorical or continuous. By default, over 20 different numbers are continuous.", "auto")
    sensitive_type: Sequence[str] = option(
        COLUMNS, "TYPE", "The same for the attribute. Give it once, or once for each.", (),
        argument="sensitive_type")
    categorical: Sequence[str] = option(
        COLUMNS, "COLS", "Columns of categories, which are kept as written, numbers too.", ())
    compare: Sequence[str] = option(
        COLUMNS, "COL",
        "Another model's predictions or scores, or a condition such as 'score>=5'. Repeatable.", (),
        only=("frontier",))
    prediction: str | None = option(
        COLUMNS, "COL", "The predictions to audit, or a condition such as 'score>=5'.", only=AUDIT)
    score: str | None = option(
        COLUMNS, "COL",
        "The model's score, to compare by group. Without --prediction, the rows above its median "
        "count as selected.", only=AUDIT)
    within: Sequence[str] = option(
        COLUMNS, "COL", "Compare groups within each value, such as a job. Repeatable.", (),
        only=AUDIT)
    weight: str | None = option(COLUMNS, "COL", "How much each row counts.")
    weight_type: Literal["auto", "counts", "sampling"] = option(
        COLUMNS, "TYPE", "counts, if a row stands for so many people, or sampling.", "auto",
        needs="weight")
    subject: Sequence[str] = option(
        COLUMNS, "COL", "Whose row it is. One person's rows stay together. Repeatable.", ())
    test: str | None = option(
        COLUMNS, "CONDITION", "The test rows, such as 'year>=2024'. By default a random fifth.",
        only=("frontier",))
    true_means: str | None = option(
        COLUMNS, "CLASS",
        "The class that a model's condition predicts where it is true, if the outcomes leave that "
        "in doubt.", only=("frontier", "audit"), needs_classes=True)

    features: Sequence[str] = option(
        FEATURES, "COLS", "Use only these columns, identifiers too: a,b,c.", ())
    drop: Sequence[str] = option(FEATURES, "COLS", "Leave these columns out.", ())
    use_sensitive: bool = flag(
        FEATURES, "Make the sensitive columns features too. predict then needs them.")
    base_score: Sequence[str] = option(
        FEATURES, "COL",
        "Your own model's probability or score, out of fold. Only a correction is learned. With "
        "over two classes, give one for each, in sorted order.", (),
        argument="base_score", needs_classes=True)

    criterion: str = option(
        MEASURES, "NAME",
        "demographic_parity (the default), equalized_odds or equal_opportunity. Under the second, "
        "an eraser works within each class.", "demographic_parity",
        argument="criterion", needs_classes=True,
        help_in=("audit", "demographic_parity (the default), or with --target equalized_odds or "
                 "equal_opportunity."))
    min_ratio: float | None = option(
        MEASURES, "RATIO",
        "The least share of the reference's favourable rate that a group may get, such as 0.8.",
        argument="min_ratio", needs_classes=True, excludes=("max_gap",),
        help_in=("audit", "Mark the impact ratios that are under this. By default 0.8."))
    reference: Sequence[str] = option(
        MEASURES, "GROUP",
        "Compare each group with this one, not with the highest. With several attributes, "
        "repeat it, as in race=White.", (), argument="reference_group")
    each_attribute: bool = flag(
        MEASURES, "Compare within each attribute by itself, not their combinations.",
        argument="intersections", means=False)
    balanced: bool = flag(
        MEASURES, "Use balanced accuracy, which suits rare classes.",
        argument="class_weight", means="balanced", needs_classes=True)
    min_group_size: int | None = option(
        MEASURES, "ROWS", "Compare no smaller group. By default 30.", argument="min_group_size")
    seed: int = option(
        MEASURES, "N", "Seeds every random choice. By default 0.", 0, argument="random_state")

    max_gap: float | None = option(
        MODEL, "GAP",
        "The largest gap allowed: by default 0.02, or 0.05 for a continuous target. "
        "1 sets no limit.", argument="max_gap")
    confidence: float | None = option(
        MODEL, "LEVEL", "Hold the budget in the population with this probability, such as 0.95.",
        argument="confidence")
    selection_rate: float | None = option(
        MODEL, "SHARE", "Hold the share of favourable predictions.",
        argument="selection_rate", needs_classes=True)
    trees: bool = flag(
        MODEL, "Take a classifier's scores from boosted trees. Needs the trees extra.",
        argument="estimator", needs_classes=True, excludes=("linear",))
    scorecard: bool = flag(
        MODEL, "Fit a table of points, which can be read, and gives reasons. For two classes.",
        needs_classes=True, excludes=("encoder", "closed_form", "eraser"))
    increasing: Sequence[str] = option(
        MODEL, "COLS", "A scorecard's columns in which more never lowers the score.", (),
        argument="monotonic_cst")
    decreasing: Sequence[str] = option(
        MODEL, "COLS", "Those in which more never raises it.", (), argument="monotonic_cst")
    encoder: bool = flag(MODEL, "Make features that hide the attribute, not predictions.")
    closed_form: bool = flag(MODEL, "The paper's encoder, which equalises only means.")
    eraser: bool = flag(
        MODEL, "Take the attribute out of numeric columns, such as an embedding, and keep them.",
        excludes=("encoder", "closed_form"))
    linear: bool = flag(
        MODEL, "Learn only linear functions of the features. For an eraser, that is LEACE.",
        argument="kernel", means="linear")
    max_leakage: float | None = option(
        MODEL, "AUC",
        "The most that the best probe may read of the attribute, where 0.5 is chance. By default "
        "0.52 for an encoder and 0.55 for an eraser.", argument="max_leakage", excludes=("tau",))
    tau: float | None = option(
        MODEL, "WEIGHT",
        "An encoder's or eraser's invariance, from 0 to 1: your own point, with no budget.",
        argument="tau")
    codes: int | None = option(
        MODEL, "N", "The most values that an encoder's output takes. By default the rows decide.",
        argument="n_codes")
    components: int | None = option(
        MODEL, "N", "How many columns an encoder makes.", argument="n_components")
    allow_missing_sensitive: bool = flag(
        MODEL, "Pass an encoder or an eraser the rows without the attribute too.",
        argument="allow_missing_sensitive", means=True)

    names: str | None = option(
        READING, "A,B,C", "Column names, if there is no header or to replace --header-row.")
    header_row: int | None = option(READING, "N", "The row of names, counted from 1.")
    separator: str | None = option(
        READING, "CHAR", "A character, or comma, semicolon, tab or space.")
    encoding: str | None = option(READING, "NAME", "A code page: cp1251, shift_jis and so on.")
    decimal: str | None = option(READING, "MARK", "The decimal mark in 1.234 or 1,234: . or ,")
    date_order: str | None = option(READING, "ORDER", "dmy or mdy, for dates like 01/02/2024.")
    sheet: str | None = option(READING, "NAME", "A sheet's name, or number from 1.")
    missing: Sequence[str] = option(
        READING, "VALUES", "More cells that mean missing, as in --missing=-999,refused.", ())

    quick: bool = flag(PAPER, "Fewer seeds, epochs and values of tau; smaller grids.")
    as_published: bool = flag(
        PAPER, "Only the paper's curves, with its 500 epochs, exact kernel and every positive "
        "eigenvalue. On Adult it takes 7 GB, and hours without --settings.")
    seeds: int | None = option(PAPER, "N", "How many seeds to run: 5, or 2 with --quick.")
    epochs: int | None = option(PAPER, "N", "Epochs of an encoder, and the most for a head.")
    tau_: Sequence[float] = option(
        PAPER, "WEIGHT", "A value of tau, at least 0 and below 1. Repeat it to make the grid.", (),
        argument="taus")
    settings: str | None = option(
        PAPER, "DIR", "Skip the searches, and take the settings that this run chose.")
    device: str | None = option(PAPER, "NAME", "The PyTorch device, such as cuda. By default cpu.")
    data: str | None = option(
        PAPER, "DIR", "The folder with adult.data and adult.test. By default INVAREP_DATA, or a "
        "download.", argument="folder")
    # fmt: on

    def __post_init__(self) -> None:
        """The library checks the values that it is passed, and the rest is checked here."""
        self.criterion = self.criterion.replace("-", "_")
        check_valid("seed", self.seed, 0 <= self.seed < 2**32, f"one from 0 to {2**32 - 1}")
        if self.reasons is not None:
            check_count("reasons", self.reasons, least=1)
        if self.true_means is not None and not (self.prediction or self.compare):
            model = "--prediction" if self.is_audit else "--compare"
            raise InputError(f"--true-means needs {model}. Add that, or leave it out.")
        given = self.given()
        for name in given:
            if (needed := DECLARED[name].needs) and needed not in given:
                raise InputError(f"{flag_of(name)} needs {flag_of(needed)}. Give both or neither.")
            for other in given.keys() & DECLARED[name].excludes:
                raise InputError(
                    f"{flag_of(name)} and {flag_of(other)} do not go together. Leave one out."
                )

    @property
    def is_audit(self) -> bool:
        return self.command == "audit"

    @property
    def encodes(self) -> bool:
        return self.encoder or self.closed_form or self.eraser

    @property
    def sensitive_types(self) -> Any:
        """One type for all attributes, or a list of one for each."""
        types = self.sensitive_type or ["continuous" if self.sensitive_probabilities else "auto"]
        return types[0] if len(types) == 1 else list(types)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = {name: getattr(self, name) for name in DECLARED}
        return {name: value for name, value in values.items() if value != getattr(Options, name)}

    def arguments(self) -> dict[str, Any]:
        """Those as Python arguments, but for the repeatable ones, which depend on the file."""
        return {
            declared.argument: value if declared.metavar else declared.means
            for name, value in self.given().items()
            if (declared := DECLARED[name]).argument and not isinstance(value, tuple)
        }

    def line(self, data: str, out: str) -> list[str]:
        """The words that would run this again, in a form that can be pasted."""
        from invarep.io.cells import visible  # a space in a name finds the same column

        data, out = (f"./{path}" if path.startswith("-") else path for path in (data, out))
        words = ["invarep", self.command, data]
        for name, given in self.given().items():
            word = flag_of(name)
            for value in given if isinstance(given, tuple) else [given]:
                if value is True:
                    words.append(word)
                    continue
                text = str(value) if DECLARED[name].section == READING else visible(str(value))
                words += [f"{word}={text}"] if text[:1] == "-" else [word, text]
        return [*words, "--out", out]


_FIELDS = [own for own in fields(Options) if own.metadata]
DECLARED: dict[str, Declaration] = {own.name: own.metadata["is"] for own in _FIELDS}


def options_of(subcommand: str) -> Iterator[click.Option]:
    for own in _FIELDS:
        declared, parts = DECLARED[own.name], get_args(own.type) or [own.type]
        kind = click.Choice(parts) if get_origin(own.type) is Literal else parts[0]
        if subcommand in declared.commands:
            is_required = own.name == "sensitive" and subcommand in FITS
            how: Any = {"required": True} if is_required else {"default": own.default}
            how |= {"type": kind, "metavar": declared.metavar, "is_flag": kind is bool or None}
            how["help"] = dict([declared.help_in]).get(subcommand, declared.help)
            how["multiple"] = own.default == ()
            if own.default is None and declared.metavar in ("COL", "CONDITION"):
                how |= {"multiple": True, "default": (), "callback": _only_column}
            yield click.Option([flag_of(own.name), own.name], **how)


def _only_column(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> str | None:
    """Most options for columns can be repeated, so a second one is not meant to undo the first."""
    if len(set(texts)) > 1:
        raise InputError(f"{option.opts[0]} is given {listing(texts)}, but takes one. Choose one.")
    return texts[0] if texts else None
