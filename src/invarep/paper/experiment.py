"""A whole experiment, as steps that are each saved when they end, so that a killed run resumes."""

import hashlib
import io
import json
import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from invarep._errors import InputError, InvarepWarning, check_choice, check_count
from invarep._files import write_together, write_whole
from invarep.paper import figures
from invarep.paper.evaluation import Bench
from invarep.paper.methods import METHODS
from invarep.paper.points import Point, Verdict, as_table, summarize, verdicts
from invarep.paper.protocol import TASKS, Protocol, Settings, Task, load_splits, protocol_for

FORMAT = 3
"""Of results.json."""

SEEDS, QUICK_SEEDS = 5, 2

SUPPLEMENT = ("L", "D", "Spectral-ARL", "ARL", "Constant")
"""The supplement's curves, and the constant that they are judged beside."""

DECIMALS = 5
"""More than 10,000 test rows can resolve, and few enough to keep the files small."""

Curve: TypeAlias = tuple[Task, int, str]
"""A task, a seed and a method."""


@dataclass(frozen=True)
class Results:
    protocols: dict[Task, Protocol]
    points: list[Point]
    verdicts: list[Verdict]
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
    check_choice("experiment", experiment, ("synthetic", "adult"))
    if seeds is None:
        seeds = QUICK_SEEDS if quick else SEEDS
    check_count("seeds", seeds, least=1)
    protocols = {
        task: protocol_for(
            task, quick=quick, as_published=as_published, epochs=epochs, taus=taus, device=device
        )
        for task in TASKS
        if task.startswith(experiment)
    }
    wanted = SUPPLEMENT if as_published else METHODS
    names = [name for name in wanted if experiment == "adult" or not METHODS[name].needs_groups]
    curves = list(product(protocols, range(seeds), names))
    # Synthetic seeds draw independent rows, so one search serves them all. Adult's seeds shuffle
    # the same rows, and one seed's validation rows are another's test rows, so each has its own.
    tuned_seeds = range(seeds if experiment == "adult" else 1)
    tuned = list(product(protocols, tuned_seeds, (name for name in names if METHODS[name].tune)))
    given = {} if settings is None else _chosen_earlier(Path(settings), tuned)
    steps, load = _made(Path(out, "steps")), lru_cache(1)(partial(load_splits, folder=folder))

    records, chosen = [], dict[tuple[Task, str], Settings]()
    for number, curve in enumerate(curves, start=1):
        task, seed, name = curve
        bench = Bench(name, load(task, seed), protocols[task])
        heading = f"[{number}/{len(curves)}] {task}, seed {seed}:"
        if curve in tuned:
            records.append(given.get(curve) or _step(bench, None, steps, progress, heading))
            chosen[task, name] = records[-1]["chosen"]
        records.append(_step(bench, chosen.get((task, name), {}), steps, progress, heading))

    points = [Point(**point) for record in records for point in record.get("points", ())]
    results = Results(
        protocols,
        points,
        [verdict for task in protocols for verdict in verdicts(task, as_table(points))],
        [record for record in records if "chosen" in record],
        sum(record["cpu_seconds"] for record in records),
    )
    document = json.dumps({"format": FORMAT, **asdict(results)}, indent=1, allow_nan=False)
    write_together(out, {"results.json": document.encode(), **_tables_and_figures(points)})
    return results


def _step(
    bench: Bench, settings: Settings | None, folder: Path, say: Callable[[str], None], heading: str
) -> dict[str, Any]:
    """Return the record of a curve, or without `settings` of the search for them.

    It is read from a file whose name changes with all that it depends on, so none is ever stale.
    """
    name, task, seed, protocol = bench.method, bench.splits.task, bench.splits.seed, bench.protocol
    tune = METHODS[name].tune if settings is None else None
    if tune:
        protocol = replace(protocol, taus=(), invariant_taus=())
    inputs = f"{version('invarep')} {protocol} {sorted((settings or {}).items())}"
    digest, kind = hashlib.sha256(inputs.encode()).hexdigest()[:12], "search" if tune else "curve"
    file = folder / f"{task}_{name.replace(' ', '-')}_{seed}_{kind}_{digest}.json"
    say(f"{heading} {'tuning ' * bool(tune)}{name}{' (done earlier)' * file.is_file()}")
    if not file.is_file():
        start = time.process_time()
        # The grids reach hopeless settings on purpose, and some splits lack a rare country.
        with warnings.catch_warnings(action="ignore", category=InvarepWarning):
            found = tune(bench) if tune else {"points": METHODS[name].trace(bench, settings or {})}
        seconds = round(time.process_time() - start, 1)
        record = {"task": task, "method": name, "seed": seed, "cpu_seconds": seconds, **found}
        write_whole(file, json.dumps(record, default=asdict))
    return dict(json.loads(file.read_bytes()))


def _chosen_earlier(folder: Path, tuned: Sequence[Curve]) -> dict[Curve, dict[str, Any]]:
    """The records of an earlier run's searches for these curves, without their trials and time."""
    try:
        searches = json.loads((folder / "results.json").read_bytes())["searches"]
        found = {(r["task"], r["seed"], r["method"]): r for r in searches if r["chosen"]}
        return {curve: found[curve] | {"cpu_seconds": 0, "trials": []} for curve in tuned}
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
        message = f"Cannot make the folder {folder}: {error.strerror}. Choose another."
        raise InputError(message) from error
    return folder


def _tables_and_figures(points: list[Point]) -> dict[str, bytes]:
    files, table = {}, as_table(points)
    rounded = pl.col(pl.Float64).exclude("setting").round(DECIMALS)
    for name, rows in (("points", table), ("summary", summarize(table))):
        files[f"{name}.csv"] = rows.with_columns(rounded).write_csv().encode()
    for name, figure in (
        ("curves", figures.plot(points)),
        ("objective", figures.plot(points, objective=True)),
        ("spread", figures.plot_spread(table)),
        ("dimensions", figures.plot_dimensions(table)),
    ):
        figure.savefig(image := io.BytesIO(), format="png", dpi=110)
        files[f"{name}.png"] = image.getvalue()
    return files
