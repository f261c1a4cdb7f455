"""The command's entry point: its subcommands, and how each way of failing ends."""

import errno
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperGroup

from invarep._errors import InputError
from invarep.cli.options import APPLIES, Options, parameters_of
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


def _argument(name: str, metavar: str | None, help: str, kind: Any = Path) -> Parameter:
    info = (typer.Option if name == "out" else typer.Argument)(metavar=metavar, help=help)
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, info])


def _add(example: str, summary: str, *arguments: Parameter) -> None:
    """Add a subcommand, `run_NAME`. Its module is imported on use, so that --help is quick."""
    name = example.split()[0]
    module = f"invarep.cli.{'application' if name in APPLIES else 'commands'}"

    def call(context: typer.Context, **given: Any) -> None:
        values = [given.pop(argument.name) for argument in arguments]
        options = Options(**{key: value for key, value in given.items() if value is not None})
        getattr(import_module(module), f"run_{name}")(*values, options, context.obj)

    context = Signature.from_callable(call).parameters["context"]
    call.__signature__ = Signature([context, *arguments, *parameters_of(name)])  # type: ignore[attr-defined]
    text = f"Example: invarep {example}\n\n{summary}"
    app.command(name, cls=_Subcommand, help=text, short_help=summary)(call)


DATA = _argument("data", "DATA", "A CSV, TSV, xlsx, npz or Parquet file, or a Parquet folder.")
MODEL = _argument("model", "MODEL", "A file written by fit.")
TO_FOLDER = _argument("out", "DIR", "The folder for the results.")
TO_DEMO = TO_FOLDER.replace(default=Path("invarep-demo"))
TO_MODEL = _argument("out", "MODEL", "The model file to write.")
TO_TABLE = _argument("out", "FILE", "The .csv, .tsv, .csv.gz, .parquet or .npz to write.")
TO_RUN = _argument("out", "DIR", "The folder for the results. Give it again to resume a run.")
EXPERIMENT = _argument("experiment", None, "Which one to run.", Literal["synthetic", "adult"])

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
_add(
    "reproduce synthetic --quick --out dir",
    "Run one of the paper's experiments, and write its tables and figures.",
    EXPERIMENT,
    TO_RUN,
)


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
