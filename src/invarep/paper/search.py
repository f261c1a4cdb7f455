"""Choosing settings one at a time, as the paper does, on the validation rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, TypeAlias

from invarep.paper.protocol import TUNING_TAU

Settings: TypeAlias = Mapping[str, float]


@dataclass(frozen=True)
class Candidate:
    """What some settings, tau among them, gave on the validation rows."""

    settings: Settings
    loss: float  # of the head, as a share of the best constant's
    kcc: float

    @property
    def trade_off(self) -> float:
        tau = self.settings["tau"]
        return (1 - tau) * self.loss + tau * self.kcc


@dataclass(frozen=True)
class Stage:
    """One setting's grid.

    The paper judges everything by the target's loss. A setting that governs how hard s is
    penalised is judged by the trade-off instead, since the loss is lowest when it does nothing.
    """

    name: str
    candidates: Sequence[float]
    judged_by: Literal["loss", "trade_off"] = "loss"
    tau: float = TUNING_TAU


@dataclass(frozen=True)
class Search:
    chosen: Settings
    trials: Sequence[Candidate] = ()


def search(
    start: Settings, stages: Sequence[Stage], attempt: Callable[[list[Settings]], list[Candidate]]
) -> Search:
    """Settle each stage in turn with the others held. `attempt` gets a whole stage at once."""
    chosen: Settings = start
    trials: list[Candidate] = []
    for stage in stages:
        held = {**chosen, "tau": stage.tau}
        candidates: list[Settings] = [{**held, stage.name: value} for value in stage.candidates]
        tried = [trial.settings for trial in trials]
        if new := [candidate for candidate in candidates if candidate not in tried]:
            trials += attempt(new)
        contenders = [trial for trial in trials if trial.settings in candidates]
        best = min(contenders, key=attrgetter(stage.judged_by))
        chosen = {**chosen, stage.name: best.settings[stage.name]}
    return Search(chosen, trials)
