"""Which estimator the options and the target call for, and which options it cannot take."""

from inspect import signature
from typing import Any, Literal, NamedTuple, TypeAlias

import invarep
from invarep._errors import InputError
from invarep.cli.declaration import flag_of
from invarep.cli.options import DECLARED, Options

Task: TypeAlias = Literal["classes", "numbers", "several", "none"]
"""What the target is."""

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

    @property
    def kind(self) -> Any:
        return getattr(invarep, self.estimator)

    def takes(self, argument: str) -> bool:
        return argument in signature(self.kind).parameters


CLASSIFIER = Recipe("FairClassifier", "a classifier")
REGRESSOR = Recipe("FairRegressor", "a regressor")
ENCODER = Recipe("InvariantEncoder", "an encoder", "encoder")
CLOSED_FORM = Recipe("KernelEncoder", "the closed-form encoder", "closed_form")
RECIPES = (CLASSIFIER, REGRESSOR, ENCODER, CLOSED_FORM)


def recipe_for(options: Options, task: Task = "classes") -> Recipe:
    """Choose the model, and refuse any option that it would ignore."""
    flagged = [r for r in RECIPES if r.chosen_by and getattr(options, r.chosen_by)]
    recipe = flagged[-1] if flagged else CLASSIFIER if task == "classes" else REGRESSOR
    for name in options.given():
        if (argument := DECLARED[name].argument) and not recipe.takes(argument):
            other = next(r for r in RECIPES if r.takes(argument))
            raise InputError(
                f"{flag_of(name)} is for {other.noun}, not for {recipe.noun}. "
                f"Leave it out, or {_way_to(other, recipe)}."
            )
    return recipe


def check_targets(options: Options, count: int) -> None:
    recipe = recipe_for(options)
    if count == 0 and recipe != ENCODER:
        raise InputError(
            "There is no --target. Name the column of true outcomes, which all but --encoder need."
        )
    if count > 1 and recipe == CLASSIFIER:
        raise InputError(f"There are {count} targets. Name one, or pass --encoder.")


def check_task(options: Options, task: Task) -> None:
    """Refuse the options that need a target of classes, if it is not one."""
    for name in options.given():
        if DECLARED[name].needs_classes and task != "classes":
            raise InputError(f"{flag_of(name)} needs a target of classes, but {_NO_CLASSES[task]}.")


def _way_to(wanted: Recipe, chosen: Recipe) -> str:
    if wanted.chosen_by and chosen.chosen_by:
        return f"pass {flag_of(wanted.chosen_by)} in place of {flag_of(chosen.chosen_by)}"
    if wanted.chosen_by:
        return f"add {flag_of(wanted.chosen_by)}"
    return f"do without {flag_of(chosen.chosen_by)}" if chosen.chosen_by else "change --target-type"
