"""The command's entry point: its subcommands, and how each way of failing ends."""

import errno
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import import_module
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperGroup

from invarep._errors import InputError
from invarep.cli.options import DECLARED, Options
from invarep.cli.terminal import Terminal

MISTAKE = 2
SIGNALLED = 128  # plus the signal's number, as shells report it
_TABLE_LIBRARIES = ("polars", "pyo3_runtime", "pandas")


class _PlainFlags:
    """Keeps Typer from showing the type of a flag, such as --help, as if it took a value."""

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = " "
        return parameters


class _Root(_PlainFlags, TyperGroup): ...


class _Subcommand(_PlainFlags, TyperCommand): ...


app = typer.Typer(
    cls=_Root, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
)


def _path(name: str, metavar: str, help: str) -> Parameter:
    info = (typer.Option if name == "out" else typer.Argument)(metavar=metavar, help=help)
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[Path, info])


def _add(example: str, summary: str, *paths: Parameter) -> None:
    """Add a subcommand, `run_NAME`. Its module is imported on use, so that --help is quick."""
    name = example.split()[0]

    def call(context: typer.Context, **given: Any) -> None:
        places = [given.pop(path.name) for path in paths]
        options = Options(**{key: value for key, value in given.items() if value is not None})
        module = import_module(f"invarep.cli.{'application' if MODEL in paths else 'commands'}")
        getattr(module, f"run_{name}")(*places, options, context.obj)

    own = [
        DECLARED[field.name].for_typer(
            name, field.name, list[str] if field.default == () else field.type
        )
        for field in fields(Options)
        if name in DECLARED[field.name].commands
    ]
    context = Signature.from_callable(call).parameters["context"]
    call.__signature__ = Signature([context, *paths, *own])  # type: ignore[attr-defined]
    _command(example, summary)(call)


def _command(example: str, summary: str) -> Callable[[Callable[..., None]], object]:
    text = f"Example: invarep {example}\n\n{summary}"
    return app.command(example.split()[0], cls=_Subcommand, help=text, short_help=summary)


DATA = _path("data", "DATA", "A CSV, TSV, xlsx, npz or Parquet file, or a folder of Parquet files.")
MODEL = _path("model", "MODEL", "A file written by fit.")
TO_FOLDER = _path("out", "DIR", "The folder for the results.")
TO_DEMO = TO_FOLDER.replace(default=Path("invarep-demo"))
TO_MODEL = _path("out", "MODEL", "The model file to write.")
TO_TABLE = _path("out", "FILE", "The .csv, .tsv, .csv.gz, .parquet or .npz to write.")

_add("demo", "Show what decisions and an encoder cost, on generated loans.", TO_DEMO)
_add(
    "frontier loans.csv --target repaid --sensitive sex --out dir",
    "Show what each gap between groups costs, and write a report.",
    DATA,
    TO_FOLDER,
)
_add(
    "fit loans.csv --target repaid --sensitive sex --out model",
    "Fit a predictor, an encoder or an eraser on all rows, and save it.",
    DATA,
    TO_MODEL,
)
_add(
    "predict model new.csv --keep id --out decisions.csv",
    "Write a saved predictor's prediction for each row.",
    MODEL,
    DATA,
    TO_TABLE,
)
_add(
    "transform model new.csv --keep id --out z.parquet",
    "Write each row as a saved encoder or eraser makes it.",
    MODEL,
    DATA,
    TO_TABLE,
)
_add(
    "audit jobs.csv --prediction hired --sensitive sex --out dir",
    "Measure anyone's predictions by group, and write a report.",
    DATA,
    TO_FOLDER,
)


@_command(
    "reproduce synthetic --quick --out dir",
    "Run one of the paper's experiments, and write its tables and figures.",
)
def reproduce(
    experiment: Annotated[
        Literal["synthetic", "adult"], typer.Argument(help="Which experiment to run.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="Folder for the results. Give it again to resume a killed run."
        ),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer seeds, epochs and values of tau; smaller grids.")
    ] = False,
    as_published: Annotated[
        bool,
        typer.Option(
            "--as-published",
            help="Only the paper's curves, with its 500 epochs, exact kernel and every positive "
            "eigenvalue. On Adult it takes 7 GB, and hours without --settings.",
        ),
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many seeds to run: 5, or 2 with --quick.")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(metavar="N", help="Epochs of an encoder, and the most for a head."),
    ] = None,
    tau: Annotated[
        list[float] | None,
        typer.Option(
            metavar="WEIGHT",
            help="A value of tau, at least 0 and below 1. Repeat it to make the grid.",
        ),
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Skip the searches, and take the settings that this run chose."
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="The PyTorch device, such as cuda.")
    ] = "cpu",
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Folder with adult.data and adult.test. By default INVAREP_DATA, or a download.",
        ),
    ] = None,
) -> None:
    from invarep.paper.experiment import run_experiment

    results = run_experiment(
        experiment,
        out,
        quick=quick,
        as_published=as_published,
        seeds=seeds,
        epochs=epochs,
        taus=tau or None,
        settings=settings,
        device=device,
        folder=data,
        progress=lambda message: typer.echo(message, err=True),
    )
    for verdict in results.verdicts:
        typer.echo(verdict)
    typer.echo(f"The steps took {results.cpu_seconds / 60:.1f} minutes of CPU time.")
    typer.echo(f"Wrote results.json, points.csv, summary.csv and four figures to {out}")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"invarep {version('invarep')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """What invariance to a sensitive attribute costs, and the model at the point you pick.

    Start with 'invarep demo', and then run frontier on a table of your own.

    To measure decisions that have been made already, use audit.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    terminal, command = Terminal(), typer.main.get_command(app)
    try:
        with terminal.showing_warnings():
            words = arguments or ["--help"]
            status = command.main(words, "invarep", standalone_mode=False, obj=terminal)
        sys.stdout.flush()
    except InputError as error:
        terminal.tell("Error", error.args[0])
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "invarep")
        message = re.sub(r"(?<![.?)])$", ".", error.format_message())
        terminal.tell("Error", f"{message} See '{path} --help'.")
    except BrokenPipeError:
        return 1
    except (OSError, MemoryError) as error:
        terminal.tell("Error", _explain(error))
    except BaseException as error:  # a panic in polars is no Exception
        if not type(error).__module__.startswith(_TABLE_LIBRARIES):
            raise
        terminal.tell("Error", _explain(error))
    else:
        return status or 0
    finally:
        terminal.clear()
    return MISTAKE


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Leaving by an exception removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNALLED + number))
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = SIGNALLED + signal.SIGINT
    if status:  # Python would try once more to flush what a closed pipe or a full disk refused
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)


def _explain(error: BaseException) -> str:
    """Give the cause and the remedy of a failure outside invarep."""
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    if isinstance(error, MemoryError) or os.strerror(errno.ENOMEM) in cause:  # as polars says it
        return "Memory ran out. Use fewer columns, or a larger machine."
    if not isinstance(error, OSError):
        remedy = "Leave out columns of rare types, or save the table as CSV."
        return f"The table cannot be processed ({cause}). {remedy}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"There is no room for the output ({cause}), so nothing was written. "
            "Free some space, or choose another --out."
        )
    if not error.strerror and isinstance(error, FileNotFoundError | IsADirectoryError):
        return str(error)  # one of ours, which is a sentence already
    remedy = " Check its permissions, and close it elsewhere." * isinstance(error, PermissionError)
    return f"{error.filename or 'A file'} cannot be used ({cause}).{remedy}"
