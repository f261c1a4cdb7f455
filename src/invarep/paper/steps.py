"""An experiment as a list of steps, each saved when it ends, so that a killed run resumes."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from invarep._errors import InvarepWarning
from invarep._files import write_whole
from invarep.paper.points import Point
from invarep.paper.protocol import TASKS, Protocol, Task
from invarep.paper.search import Search, Settings
from invarep.paper.splits import Splits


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
