"""What it takes to redo a run. Each report, JSON file and model file keeps it."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from invarep.cli.problem import Problem

LIBRARIES = ("numpy", "scipy", "scikit-learn", "polars")


def record_of(problem: Problem, out: Path) -> dict[str, Any]:
    """These keys are part of the formats. Folders and addresses are no one else's business."""
    data, output = (as_word(path.name or ".") for path in (problem.path, out))
    points = problem.options.points and Path(problem.options.points).name
    options = replace(problem.options, scheduler=None, points=points)
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return {
        "version": version("invarep"),
        "command": ["invarep", problem.subcommand, data, *options.words(), "--out", output],
        "seed": options.seed,
        "sha256": problem.passes.table.sha256(),
        "libraries": ", ".join([f"Python {platform.python_version()}", *libraries]),
    }


def as_word(path: str) -> str:
    """A path that no parser takes for an option."""
    return f"./{path}" if path.startswith("-") else path
