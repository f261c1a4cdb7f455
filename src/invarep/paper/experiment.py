"""A whole experiment, as steps that are each saved when they end, so that a killed run resumes."""

import hashlib
import io
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from invarep._errors import InputError, InvarepWarning, check_choice, check_count
from invarep._files import write_together, write_whole
from invarep.paper import figures
from invarep.paper.kernel_methods import ADDITIONS, CLOSED_FORMS
from invarep.paper.points import (
    ADVERSARIAL,
    CONSTANT,
    DATA,
    LABEL,
    SPECTRAL,
    Judgement,
    Method,
    Point,
    as_table,
    rounded,
    summarize,
    verdicts,
)
from invarep.paper.protocol import (
    EXPERIMENTS,
    QUICK_SEEDS,
    SEEDS,
    Protocol,
    Search,
    Settings,
    Splits,
    Task,
    check_torch,
    load_splits,
    protocol_for,
)

FORMAT = 3
"""Of results.json."""

DPI = 110

PUBLISHED = (LABEL, DATA, SPECTRAL, ADVERSARIAL, CONSTANT)
"""The supplement's curves, and the constant that they are judged beside."""


@dataclass(frozen=True)
class Results:
    protocols: dict[Task, Protocol]
    points: list[Point]
    verdicts: list[Judgement]
    searches: list[dict[str, Any]]  # the chosen settings, and every trial on the validation rows
    cpu_seconds: float  # of all steps, including those that an earlier run saved


def run_experiment(
    experiment: str,
    out: str | os.PathLike[str],
    *,
    quick: bool = False,
    as_published: bool = False,
    seeds: int | None = None,
    epochs: int | None = None,
    taus: Sequence[float] | None = None,
    settings: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    folder: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Results:
    """Run the steps that `out` does not hold yet, then write the tables and the figures there."""
    check_choice("experiment", experiment, EXPERIMENTS)
    if seeds is None:
        seeds = QUICK_SEEDS if quick else SEEDS
    check_count("seeds", seeds, least=1)
    protocols = {
        task: protocol_for(
            task, quick=quick, as_published=as_published, epochs=epochs, taus=taus, device=device
        )
        for task in EXPERIMENTS[experiment]
    }
    check_torch(device)
    from invarep.paper import trained  # needs PyTorch

    methods = [*CLOSED_FORMS, *trained.METHODS, *ADDITIONS]
    if as_published:
        methods = [method for method in methods if method.name in PUBLISHED]
    steps = [step for task in protocols for step in plan(task, protocols[task], methods, seeds)]
    earlier = None if settings is None else _searches(Path(settings), steps)
    load = lru_cache(maxsize=1)(partial(load_splits, folder=folder))
    records = run_steps(steps, load, _made(Path(out) / "steps"), progress, earlier)

    points = [Point(**point) for record in records for point in record.get("points", ())]
    results = Results(
        protocols,
        points,
        [each for task in protocols for each in verdicts(task, points)],
        [record for record in records if "chosen" in record],
        sum(record["cpu_seconds"] for record in records),
    )
    _write(results, Path(out))
    return results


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


def _searches(folder: Path, steps: Sequence[Step]) -> dict[Step, Settings]:
    """The settings that an earlier run chose, for each of these steps that is a search."""
    try:
        records = json.loads((folder / "results.json").read_bytes())["searches"]
        chosen = {(r["task"], r["method"], r["seed"]): r["chosen"] for r in records}
        return {s: chosen[s.task, s.method.name, s.seed] for s in steps if s.is_search}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} does not hold the settings of every method. Give the folder of a finished "
            "run of this experiment, with at least as many seeds."
        ) from error


def _made(folder: Path) -> Path:
    """Make the folder now, so that a bad path does not surface only after the first step."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another."
        ) from error
    return folder


def _write(results: Results, out: Path) -> None:
    document = {"format": FORMAT, **asdict(results)}
    texts = {
        "results.json": json.dumps(document, indent=1, allow_nan=False),
        "points.csv": rounded(as_table(results.points)).write_csv(),
        "summary.csv": rounded(summarize(results.points)).write_csv(),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    for name, draw in (
        ("curves", figures.plot),
        ("objective", partial(figures.plot, objective=True)),
        ("spread", figures.plot_spread),
        ("dimensions", figures.plot_dimensions),
    ):
        draw(results.points).savefig(image := io.BytesIO(), format="png", dpi=DPI)
        contents[f"{name}.png"] = image.getvalue()
    write_together(out, contents)
