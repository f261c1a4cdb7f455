"""Everything that a user's program can depend on, one item a line.

`python -m tests.surface` adds the new ones to surface.txt.
"""

import contextlib
import inspect
import io
import json
import shlex
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import typer

from invarep.auditing import result as audit_result
from invarep.auditing import result as group_table
from invarep.cli.app import app, run
from invarep.datasets import make_lending
from invarep.frontier import tradeoff
from invarep.metrics import cells as intervals
from invarep.metrics import dependence
from invarep.models import leakage

PINNED = Path(__file__).with_suffix(".txt")
PACKAGES = ["datasets", "distributed", "metrics", "paper", "torch"]
MODULES = ["invarep", *(f"invarep.{package}" for package in PACKAGES)]
RESULTS = [
    *(audit_result.Audit, audit_result.Comparison),
    *(group_table.GroupTable, group_table.ClassGroup, group_table.NumericGroup),
    *(
        leakage.Leakage,
        leakage.ProbeScore,
        dependence.Dependence,
        intervals.Estimate,
        intervals.Gap,
    ),
    *(tradeoff.Curve, tradeoff.Point, tradeoff.Verdict),
    *(tradeoff.Driver, tradeoff.CardRow, tradeoff.Swap, tradeoff.SwapSet),
]
DATA = "loans.csv --sensitive community"
RUNS = [
    f"frontier {DATA} --target outcome --compare current_score --out classes",
    f"frontier {DATA} --target annual_income --out numbers",
    f"frontier {DATA} --target outcome --closed-form --out encoder",
    f"audit {DATA} --target outcome --prediction current_score>0.5 --out audited",
    f"fit {DATA} --target outcome --out classifier.model",
    f"fit {DATA} --target outcome --encoder --components 2 --out encoder.model",
    f"fit {DATA} --target outcome --scorecard --points points.csv --out card.model",
    "predict card.model loans.csv --reasons 1 --out reasons.csv",
    "predict classifier.model loans.csv --scores --out predicted.csv",
    "transform encoder.model loans.csv --out transformed.csv",
]


def pinned():
    return set(PINNED.read_text().splitlines())


def lines():
    return sorted({*python_names(), *command_options(), *output_fields()})


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for result in RESULTS:
        yield from described(f"result {result.__name__}", result)


def described(name, thing):
    yield name
    if inspect.isfunction(thing) or hasattr(thing, "fit"):
        yield from parameters(name, thing)
    if inspect.isclass(thing):
        ours = [vars(base) for base in thing.__mro__ if base.__module__.startswith("invarep")]
        members = {key for own in ours for key in own} | set(getattr(thing, "_fields", ()))
        members |= {field.name for field in fields(thing)} if is_dataclass(thing) else set()
        for member in members:
            if not member.startswith(("_", "set_")):  # scikit-learn adds the set_*_request
                yield from described(f"{name}.{member}", inspect.getattr_static(thing, member, 0))


def parameters(name, function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        where = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
        yield f"{name}({where}, {parameter.replace(annotation=parameter.empty)})"


def command_options():
    for name, command in typer.main.get_command(app).commands.items():
        for place, option in enumerate(command.params):
            spelled = option.opts[0] if option.opts[0].startswith("-") else f"argument {place}"
            yield f"command {name} {spelled}" + " (required)" * option.required


def output_fields():
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        columns = "annual_income credit_score district community current_score outcome"
        make_lending(800).frame.select(columns.split()).write_csv("loans.csv")
        for line in RUNS:
            with contextlib.redirect_stdout(io.StringIO()):
                assert run(shlex.split(line)) == 0
        for path in Path().glob("*/*"):
            yield f"file {path.name}"
            if path.suffix == ".json":
                yield from keys(f"file {path.name} ", json.loads(path.read_bytes()))
        for path in set(Path().rglob("*.csv")) - {Path("loans.csv")}:
            yield from (f"file {path.name} {column}" for column in pl.read_csv(path).columns)


def keys(prefix, node):
    if isinstance(node, list):
        for item in node:
            yield from keys(prefix, item)
    elif isinstance(node, dict):
        for key, value in node.items():
            yield prefix + key
            if key in ("audit", "compared", "rival"):
                yield from keys("file audit.json ", value)
            elif key != "column_types":  # whose keys are the user's own
                yield from keys(f"{prefix}{key}.", value)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*pinned(), *lines()})))
