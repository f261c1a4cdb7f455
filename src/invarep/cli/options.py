"""Every option, declared once. The field `max_gap` is the option `--max-gap`.

An option with an `argument` reaches the estimator or the audit under that name, is refused for a
model that lacks it, and stands for it in the library's messages, all with no further code.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from inspect import Parameter
from types import GenericAlias
from typing import Annotated, Any, get_args

import typer

from invarep._errors import Argument, InputError, check_auc, check_choice, check_count, check_share


@dataclass(frozen=True)
class Section:
    """A panel of --help, and the subcommands that take its options."""

    title: str | None
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Declaration:
    section: Section
    metavar: str  # empty for a flag
    help: str
    argument: str | None = None  # the Python argument that it is passed on as
    means: Any = None  # that argument's value, for a flag
    check: Callable[[str, Any], object] | None = None  # of its name and value, before any work
    needs_classes: bool = False  # whether it makes sense only for a target of classes
    needs: str | None = None  # an option without which it means nothing
    excludes: tuple[str, ...] = ()  # options that it takes the place of
    required_by: tuple[str, ...] = ()  # subcommands
    only: tuple[str, ...] | None = None  # the subcommands, if not all of the section's

    @property
    def commands(self) -> tuple[str, ...]:
        return self.only or self.section.commands


def option(section: Section, metavar: str, help: str, default: Any = None, **more: Any) -> Any:
    """A field of `Options`. With the default `()`, the option can be repeated."""
    return field(default=default, metadata={"is": Declaration(section, metavar, help, **more)})


def flag(section: Section, help: str, **more: Any) -> Any:
    return option(section, "", help, False, **more)


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


FITS, APPLIES = ("frontier", "fit"), ("predict", "transform")
AUDIT, PREDICT = ("audit",), ("predict",)
GENERAL = Section(None, APPLIES)
COLUMNS = Section("Columns", (*FITS, "audit"))
FEATURES = Section("Features", FITS)
MEASURES = Section("Measures", COLUMNS.commands)
MODEL = Section("Model", FITS)
READING = Section("Reading", (*COLUMNS.commands, *APPLIES))
PAPER = Section(None, ("reproduce",))


def _check_seed(name: str, seed: int) -> None:
    check_count(name, seed, least=0)
    if seed >= 2**32:
        raise InputError(f"--seed cannot be {seed}. Give a number below {2**32}.")


def _check_criterion(_: str, criterion: str) -> None:
    from invarep.criteria import criterion_named

    criterion_named(criterion)


def _check_trees(*_: object) -> None:
    from invarep.fit.trees import lightgbm_classifier

    lightgbm_classifier()


def _check_type(name: str, given: str | Sequence[str]) -> None:
    for kind in [given] if isinstance(given, str) else given:
        check_choice(Argument(name), kind, ("auto", "categorical", "continuous"))


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Options:
    """One command line. What was not given, or is not the subcommand's, has its default."""

    keep: Sequence[str] = option(
        GENERAL, "COLS",
        "Columns to copy to the output, untyped. Text files' cells lose the spaces around them. "
        "In CSV output, text that a spreadsheet would run gets a leading apostrophe.", ())
    scores: bool = flag(
        GENERAL, "Add each class's probability, with and without the correction.", only=PREDICT)
    reasons: int | None = option(
        GENERAL, "N", "For a scorecard, add the N columns that cost each row most.",
        check=partial(check_count, least=1), only=PREDICT)
    points: str | None = option(
        GENERAL, "FILE", "For a scorecard, write its table of points to this .csv file.",
        needs="scorecard", only=("fit",))
    scheduler: str | None = option(
        GENERAL, "ADDRESS", "Work on this Dask cluster.", only=(*FITS, *APPLIES))

    target: Sequence[str] = option(
        COLUMNS, "COL",
        "The outcome: a column, or a condition such as 'grade>=10'. An encoder takes several.", ())
    sensitive: Sequence[str] = option(
        COLUMNS, "COL",
        "The attribute, or a condition such as 'age>=62'. Repeat it for intersections. In "
        "transform, it tells an eraser each row's group.", (),
        required_by=FITS, only=(*COLUMNS.commands, "transform"))
    sensitive_probabilities: Sequence[str] = option(
        COLUMNS, "COLS", "In place of --sensitive: for each group, the probability of being in it.",
        (), only=AUDIT, excludes=("sensitive", "sensitive_type", "groups", "each_attribute"))
    groups: Sequence[str] = option(
        COLUMNS, "COL=A,B", "Use only the rows of these groups. Repeatable.", ())
    favorable: str | None = option(
        COLUMNS, "CLASS",
        "The good outcome, such as 0 where 1 is a default. Without it: 1, true, yes, or a plainly "
        "good word such as approved.",
        argument="favorable_label", needs_classes=True)
    target_type: str = option(
        COLUMNS, "TYPE",
        "categorical or continuous. By default, over 20 different numbers are continuous.", "auto",
        check=_check_type)
    sensitive_type: Sequence[str] = option(
        COLUMNS, "TYPE", "The same for the attribute. Give it once, or once for each.", (),
        argument="sensitive_type", check=_check_type)
    categorical: Sequence[str] = option(
        COLUMNS, "COLS", "Columns of categories, which are kept as written, numbers too.", ())
    compare: Sequence[str] = option(
        COLUMNS, "COL",
        "Another model's predictions or scores, or a condition such as 'score>=5'. Repeatable.", (),
        only=("frontier",))
    prediction: str | None = option(
        COLUMNS, "COL", "The predictions to audit, or a condition such as 'score>=5'.",
        only=AUDIT)
    score: str | None = option(
        COLUMNS, "COL",
        "The model's score, to compare by group. Without --prediction, the rows above its median "
        "count as selected.", only=AUDIT)
    within: Sequence[str] = option(
        COLUMNS, "COL", "Compare groups within each value, such as a job. Repeatable.", (),
        only=AUDIT)
    weight: str | None = option(COLUMNS, "COL", "How much each row counts.")
    weight_type: str | None = option(
        COLUMNS, "TYPE", "counts, if a row stands for so many people, or sampling.",
        needs="weight")
    subject: Sequence[str] = option(
        COLUMNS, "COL", "Whose row it is. One person's rows stay together. Repeatable.", ())
    test: str | None = option(
        COLUMNS, "CONDITION", "The test rows, such as 'year>=2024'. By default a random fifth.",
        only=("frontier",))
    true_means: str | None = option(
        COLUMNS, "CLASS",
        "The class that a model's condition predicts where it is true, if the outcomes leave that "
        "in doubt.",
        only=("frontier", "audit"), needs_classes=True)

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

    criterion: str | None = option(
        MEASURES, "NAME",
        "demographic_parity (the default), equalized_odds or equal_opportunity. Under the second, "
        "an eraser works within each class.",
        argument="criterion", check=_check_criterion, needs_classes=True)
    min_ratio: float | None = option(
        MEASURES, "RATIO",
        "The least share of the reference's favourable rate that a group may get, such as 0.8. "
        "A fit holds it, and an audit marks what is under it.",
        argument="min_ratio", check=check_share, needs_classes=True, excludes=("max_gap",))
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
        MEASURES, "ROWS", "Compare no smaller group. By default 30.",
        argument="min_group_size", check=partial(check_count, least=0))
    seed: int = option(
        MEASURES, "N", "Seeds every random choice. By default 0.", 0,
        argument="random_state", check=_check_seed)

    max_gap: float | None = option(
        MODEL, "GAP",
        "The largest gap allowed: by default 0.02, or 0.05 for a continuous target. "
        "1 sets no limit.",
        argument="max_gap", check=check_share)
    confidence: float | None = option(
        MODEL, "LEVEL", "Hold the budget in the population with this probability, such as 0.95.",
        argument="confidence")
    selection_rate: float | None = option(
        MODEL, "SHARE", "Hold the share of favourable predictions.",
        argument="selection_rate", check=check_share, needs_classes=True)
    trees: bool = flag(
        MODEL, "Take a classifier's scores from boosted trees. Needs the trees extra.",
        argument="estimator", check=_check_trees, needs_classes=True, excludes=("linear",))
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
        "0.52 for an encoder and 0.55 for an eraser.",
        argument="max_leakage", check=check_auc, excludes=("tau",))
    tau: float | None = option(
        MODEL, "WEIGHT",
        "An encoder's or eraser's invariance, from 0 to 1: your own point, with no budget.",
        argument="tau", check=check_share)
    codes: int | None = option(
        MODEL, "N", "The most values that an encoder's output takes. By default the rows decide.",
        argument="n_codes", check=partial(check_count, least=2))
    components: int | None = option(
        MODEL, "N", "How many columns an encoder makes.",
        argument="n_components", check=partial(check_count, least=1))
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
        if self.criterion:
            object.__setattr__(self, "criterion", self.criterion.replace("-", "_"))
        given = self.given()
        for name, value in given.items():
            if check := DECLARED[name].check:
                check(name, value)
            if (needed := DECLARED[name].needs) and needed not in given:
                raise InputError(f"{flag_of(name)} needs {flag_of(needed)}. Give both or neither.")
            for other in given.keys() & DECLARED[name].excludes:
                raise InputError(
                    f"{flag_of(name)} and {flag_of(other)} do not go together. Leave one out."
                )

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        pairs = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in pairs if value != field.default}

    def words(self) -> list[str]:
        """The words that would give these options again, in a form that can be pasted."""
        from invarep.io.cells import visible  # a space in a name finds the same column

        words = []
        for name, given in self.given().items():
            word = flag_of(name)
            for value in given if isinstance(given, list | tuple) else [given]:
                if value is True:
                    words.append(word)
                    continue
                text = str(value) if DECLARED[name].section == READING else visible(str(value))
                words += [f"{word}={text}"] if text[:1] == "-" else [word, text]
        return words


DECLARED: dict[str, Declaration] = {field.name: field.metadata["is"] for field in fields(Options)}


def parameters_of(subcommand: str) -> Iterator[Parameter]:
    """A subcommand's options as Typer takes them. One that is not given is None, or False."""
    for own in fields(Options):
        declared = DECLARED[own.name]
        if subcommand not in declared.commands:
            continue
        kind: Any = GenericAlias(list, get_args(own.type)) if own.default == () else own.type
        shown: Any = {"help": declared.help, "rich_help_panel": declared.section.title}
        info = typer.Option(flag_of(own.name), metavar=declared.metavar, **shown)
        absent = False if kind is bool else None
        default = Parameter.empty if subcommand in declared.required_by else absent
        typed: Any = Annotated[kind, info]
        yield Parameter(own.name, Parameter.KEYWORD_ONLY, default=default, annotation=typed)
