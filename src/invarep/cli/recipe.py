"""Which estimator the options and the target call for, and which options it cannot take."""

from inspect import signature
from typing import Any, Literal, NamedTuple, TypeAlias

import invarep
from invarep._errors import InputError
from invarep.cli.declaration import flag_of
from invarep.cli.options import DECLARED, Options

Task: TypeAlias = Literal["classes", "numbers", "several", "none"]
"""What the target is."""

DEFAULT_CRITERION = "demographic_parity"

_NO_CLASSES = {
    "numbers": "the target is continuous. Leave it out, make the target a condition, "
    "or pass --target-type categorical",
    "several": "there are several targets. Leave it out, or name one",
    "none": "there is no target. Leave it out, or pass --target",
}


class Recipe(NamedTuple):
    estimator: str  # its name in the package
    noun: str
    chosen_by: str | None = None  # the flag; without one, the target decides
    encodes: bool = False
    needs_target: bool = True

    @property
    def kind(self) -> Any:
        return getattr(invarep, self.estimator)

    def takes(self, argument: str) -> bool:
        return argument in signature(self.kind).parameters


CLASSIFIER = Recipe("FairClassifier", "a classifier")
REGRESSOR = Recipe("FairRegressor", "a regressor")
SCORECARD = Recipe("FairScorecard", "a scorecard", "scorecard")
ENCODER = Recipe("InvariantEncoder", "an encoder", "encoder", encodes=True, needs_target=False)
CLOSED_FORM = Recipe("KernelEncoder", "the closed-form encoder", "closed_form", encodes=True)
ERASER = Recipe("ConceptEraser", "an eraser", "eraser", encodes=True, needs_target=False)
RECIPES = (CLASSIFIER, REGRESSOR, SCORECARD, ENCODER, CLOSED_FORM, ERASER)


def recipe_for(options: Options, task: Task = "classes") -> Recipe:
    """Choose the model, and refuse any option that it would ignore."""
    flagged = [r for r in RECIPES if r.chosen_by and getattr(options, r.chosen_by)]
    recipe = flagged[-1] if flagged else CLASSIFIER if task == "classes" else REGRESSOR
    for name in _demands(options):
        if (argument := DECLARED[name].argument) and not recipe.takes(argument):
            other = next(r for r in RECIPES if r.takes(argument))
            raise InputError(
                f"{flag_of(name)} is for {other.noun}, not for {recipe.noun}. "
                f"Leave it out, or {_way_to(other, recipe)}."
            )
    return recipe


def check_targets(subcommand: str, options: Options, count: int) -> None:
    recipe = None if subcommand == "audit" else recipe_for(options)
    if count == 0 and recipe and recipe.needs_target:
        raise InputError(
            "There is no --target. Name the column of true outcomes, which all but --encoder and "
            "--eraser need."
        )
    if count > 1 and not (recipe and recipe.encodes):
        remedy = ", or pass --encoder" if recipe else ""
        raise InputError(f"There are {count} targets. Name one{remedy}.")


def check_task(options: Options, task: Task) -> None:
    """Refuse the options that need a target of classes, if it is not one."""
    for name in _demands(options):
        if name == "min_ratio" and task == "none":
            continue  # an audit of a score alone compares the shares above its median
        own = "none" if name in ("balanced", "true_means") and not options.target else task
        if DECLARED[name].needs_classes and own != "classes":
            raise InputError(f"{flag_of(name)} needs a target of classes, but {_NO_CLASSES[own]}.")


def _demands(options: Options) -> list[str]:
    """The options that were given, but for the criterion that suits every model and target."""
    given = options.given().items()
    return [name for name, value in given if (name, value) != ("criterion", DEFAULT_CRITERION)]


def _way_to(wanted: Recipe, chosen: Recipe) -> str:
    if wanted.chosen_by and chosen.chosen_by:
        return f"pass {flag_of(wanted.chosen_by)} in place of {flag_of(chosen.chosen_by)}"
    if wanted.chosen_by:
        return f"add {flag_of(wanted.chosen_by)}"
    return f"do without {flag_of(chosen.chosen_by)}" if chosen.chosen_by else "change --target-type"
