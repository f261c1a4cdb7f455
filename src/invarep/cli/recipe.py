"""From the command's options to an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

import invarep
from invarep._errors import InputError, check_choice, check_count, check_share
from invarep._typing import ColumnType, Label
from invarep.criteria import CRITERIA
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.estimators.base import Estimator

Task: TypeAlias = Literal["classes", "numbers", "several", "none"]
"""What the target is."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each field is the command option of the same name."""

    criterion: str = "demographic_parity"
    favorable: str | None = None
    target_type: ColumnType = "auto"
    min_group_size: int = MIN_GROUP_SIZE
    balanced: bool = False
    seed: int = 0
    true_means: str | None = None
    max_gap: float | None = None
    selection_rate: float | None = None
    encoder: bool = False
    closed_form: bool = False
    tau: float | None = None
    components: int | None = None

    def __post_init__(self) -> None:
        check_choice("--criterion", self.criterion, CRITERIA)
        check_choice("--target-type", self.target_type, ("auto", "categorical", "continuous"))
        for name in self._given("max_gap", "selection_rate", "tau"):
            check_share(_option(name), getattr(self, name))
        for name in self._given("seed", "min_group_size", "components"):
            check_count(_option(name), getattr(self, name), least=int(name == "components"))
        if self.seed >= 2**32:
            raise InputError(f"--seed cannot be {self.seed}. Give a number below {2**32}.")
        if self.is_encoder:
            for name in self._given("max_gap", "selection_rate", "balanced"):
                raise InputError(
                    f"{_option(name)} is for a predictor, and an encoder's dial is --tau. "
                    f"Leave out {_option(name)}, or --encoder and --closed-form."
                )
        else:
            for name in self._given("tau", "components"):
                raise InputError(f"{_option(name)} is for an encoder. Add --encoder.")

    @property
    def is_encoder(self) -> bool:
        return self.encoder or self.closed_form

    def check_targets(self, count: int) -> None:
        if count == 0 and (self.closed_form or not self.encoder):
            raise InputError(
                "There is no --target. Name the column of true outcomes, which all but --encoder "
                "need."
            )
        if count > 1 and not self.is_encoder:
            raise InputError(f"There are {count} targets. Name one, or pass --encoder.")

    def check_task(self, task: Task, base_score: Sequence[str]) -> None:
        """Refuse the options that need a target of classes, if it is not one."""
        if base_score and self.is_encoder:
            raise InputError("--base-score is for a classifier, not an encoder. Leave one out.")
        names = self._given("criterion", "favorable", "balanced", "true_means", "selection_rate")
        if task != "classes" and (names or base_score):
            option = _option(names[0]) if names else "--base-score"
            remedy = {
                "numbers": "the target is continuous. Leave it out, make the target a condition, "
                "or pass --target-type categorical",
                "several": "there are several targets. Leave it out, or name one",
                "none": "there is no target. Leave it out, or pass --target",
            }
            raise InputError(f"{option} needs a target of classes, but {remedy[task]}.")

    def estimator(
        self, task: Task, favorable: Label | None, base_score: Sequence[str]
    ) -> Estimator[Any]:
        """An option that was not given leaves the estimator's own default."""
        kind: Any
        chosen: dict[str, Any] = {"min_group_size": self.min_group_size, "random_state": self.seed}
        if task == "classes":
            chosen |= {"criterion": self.criterion, "favorable_label": favorable}
        if self.is_encoder:
            kind = invarep.KernelEncoder if self.closed_form else invarep.InvariantEncoder
            chosen |= {"tau": self.tau, "n_components": self.components}
            chosen["target_type"] = self.target_type
        else:
            kind = invarep.FairClassifier if task == "classes" else invarep.FairRegressor
            chosen |= {
                "max_gap": self.max_gap,
                "selection_rate": self.selection_rate,
                "class_weight": "balanced" if self.balanced else None,
                "base_score": list(base_score) or None,
            }
        return kind(**{name: value for name, value in chosen.items() if value is not None})

    def _given(self, *names: str) -> list[str]:
        defaults = {field.name: field.default for field in fields(self)}
        return [name for name in names if getattr(self, name) != defaults[name]]


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
