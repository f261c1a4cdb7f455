"""A whole experiment, from the splits to the files."""

import io
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from invarep._errors import InputError, check_choice
from invarep._files import write_together
from invarep.paper import figures
from invarep.paper.points import (
    ADVERSARIAL,
    CONSTANT,
    DATA,
    LABEL,
    SPECTRAL,
    Dominance,
    Judgement,
    Point,
    Spread,
    as_table,
    dominances,
    rounded,
    spreads,
    summarize,
    verdicts,
)
from invarep.paper.protocol import (
    EXPERIMENTS,
    QUICK_SEEDS,
    SEEDS,
    Protocol,
    Task,
    check_count,
    check_torch,
    protocol_for,
)
from invarep.paper.splits import load_splits
from invarep.paper.steps import Settings, Step, plan, run_steps

DPI = 110

PUBLISHED = (LABEL, DATA, SPECTRAL, ADVERSARIAL, CONSTANT)
"""The supplement's curves, and the constant that they are judged beside."""


@dataclass(frozen=True)
class Results:
    protocols: dict[Task, Protocol]
    points: list[Point]
    verdicts: list[Judgement]
    dominances: list[Dominance]
    spreads: list[Spread]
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
    check_count("seeds", seeds)
    protocols = {
        task: protocol_for(
            task, quick=quick, as_published=as_published, epochs=epochs, taus=taus, device=device
        )
        for task in EXPERIMENTS[experiment]
    }
    check_torch(device)
    from invarep.paper import additions, closed_form, trained

    methods = [*closed_form.METHODS, *trained.METHODS, *additions.METHODS]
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
        [each for task in protocols for each in dominances(task, points)],
        [each for task in protocols for each in spreads(task, points)],
        [record for record in records if "chosen" in record],
        sum(record["cpu_seconds"] for record in records),
    )
    _write(results, Path(out))
    return results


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
    document = {"format": 2, **asdict(results)}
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
