"""An experiment as a list of steps, each saved when it ends, so that a killed run resumes."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeAlias

from invarep._errors import InvarepWarning
from invarep._files import write_whole
from invarep.paper.points import Point
from invarep.paper.protocol import TASKS, TUNING_TAU, Protocol, Task
from invarep.paper.splits import Splits

# Choosing settings one at a time, as the paper does, on the validation rows.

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


# An experiment as a list of steps, each saved when it ends, so that a killed run resumes.


@dataclass(frozen=True)
class Method:
    name: str
    trace: Callable[[Splits, Protocol, Settings], list[Point]]
    tune: Callable[[Splits, Protocol], Search] | None = None
    tasks: tuple[Task, ...] = TASKS


@dataclass(frozen=True)
class Step:
    """The search for a method's settings, or its curve, on one seed."""

    method: Method
    task: Task
    seed: int
    protocol: Protocol
    is_search: bool

    def __str__(self) -> str:
        return f"{self.task}, seed {self.seed}: {'tuning ' * self.is_search}{self.method.name}"

    def file_name(self, settings: Settings) -> str:
        """Changes with all that the step depends on, so that no stale one is ever reused."""
        protocol = self.protocol
        if self.is_search:
            protocol = replace(protocol, taus=(), invariant_taus=())
        inputs = f"{version('invarep')} {protocol} {sorted(settings.items())}"
        digest = hashlib.sha256(inputs.encode()).hexdigest()[:12]
        kind, method = "search" if self.is_search else "curve", self.method.name.replace(" ", "-")
        return f"{self.task}_{method}_{self.seed}_{kind}_{digest}.json"

    def run(self, splits: Splits, settings: Settings) -> dict[str, Any]:
        start = time.process_time()
        # The grids reach hopeless settings on purpose, and some splits lack a rare country.
        with warnings.catch_warnings(action="ignore", category=InvarepWarning):
            if self.is_search and self.method.tune:
                result = asdict(self.method.tune(splits, self.protocol))
            else:
                points = self.method.trace(splits, self.protocol, settings)
                result = {"points": [asdict(point) for point in points]}
        return self.record(result, time.process_time() - start)

    def record(self, result: dict[str, Any], seconds: float = 0) -> dict[str, Any]:
        place = {"task": self.task, "method": self.method.name, "seed": self.seed}
        return {**place, "cpu_seconds": round(seconds, 1), **result}


def plan(task: Task, protocol: Protocol, methods: Sequence[Method], seeds: int) -> Iterator[Step]:
    """List a task's steps, each search before the curves that use it.

    Synthetic seeds draw independent rows, so one search serves them all. Adult's seeds shuffle the
    same rows, and one seed's validation rows are another's test rows, so each has its own.
    """
    for seed in range(seeds):
        for method in (method for method in methods if task in method.tasks):
            if method.tune and (seed == 0 or task == "adult"):
                yield Step(method, task, seed, protocol, is_search=True)
            yield Step(method, task, seed, protocol, is_search=False)


def run_steps(
    steps: Sequence[Step],
    load: Callable[[Task, int], Splits],
    folder: Path,
    progress: Callable[[str], None],
    given: Mapping[Step, Settings] | None = None,
) -> list[dict[str, Any]]:
    """Return every step's record, running only those that `folder` does not hold.

    Searches whose settings are `given` are not run, and their records have no trials.
    """
    records: list[dict[str, Any]] = []
    chosen: dict[tuple[Task, str], Settings] = {}
    for number, step in enumerate(steps, start=1):
        key = step.task, step.method.name
        if given and step in given:
            chosen[key] = given[step]
            records.append(step.record(asdict(Search(given[step]))))
            continue
        settings = {} if step.is_search else chosen.get(key, {})
        file = folder / step.file_name(settings)
        saved = file.is_file()
        progress(f"[{number}/{len(steps)}] {step}{' (done earlier)' * saved}")
        if not saved:
            write_whole(file, json.dumps(step.run(load(step.task, step.seed), settings)))
        records.append(json.loads(file.read_bytes()))
        if step.is_search:
            chosen[key] = records[-1]["chosen"]
    return records
