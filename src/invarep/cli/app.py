"""The command's entry point: its subcommands, and how each way of failing ends."""

import errno
import gc
import io
import os
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from invarep._errors import InputError, listing
from invarep.cli.options import DECLARED, GENERAL, Options, options_of
from invarep.cli.terminal import WIDEST, Terminal

MISTAKE = 2
SIGNALLED = 128  # plus the signal's number, as shells report it
_TABLE_LIBRARIES = ("polars", "pyo3_runtime", "pandas")

ARGUMENTS = {
    "DATA": "A CSV, TSV, xlsx, npz or Parquet file, or a Parquet folder.",
    "MODEL": "A file written by fit.",
    "EXPERIMENT": "synthetic or adult.",
}
OUTPUTS = {
    "DIR": "The folder for the results.",
    "MODEL": "The model file to write.",
    "FILE": "The .csv, .tsv, .csv.gz, .parquet or .npz to write.",
}


class Subcommand(click.Command):
    """Calls `run_NAME` in a module that is imported only then, with no more than that needs."""

    allow_extra_args = True  # so that `invoke` can refuse them with a remedy

    def __init__(self, module: str, usage: str, example: str, summary: str, **out: Any) -> None:
        """`usage` is its name, its `ARGUMENTS`, and after --out one of `OUTPUTS`."""
        name, *self.arguments, _, output = usage.split()
        self.module = f"invarep.cli.{module}"
        parameters = [
            *(click.Argument([word.lower()]) for word in self.arguments),
            click.Option(["--out"], metavar=output, help=OUTPUTS[output], required=not out, **out),
            *options_of(name),
        ]
        text = f"\b\nExample: invarep {name} {example}".rstrip() + f"\n\n{summary}"
        super().__init__(name, params=parameters, help=text, short_help=summary)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list, Arguments=[(word, ARGUMENTS[word]) for word in self.arguments])
        for option in self.get_params(ctx)[len(self.arguments) :]:
            title = DECLARED[option.name].section if option.name in DECLARED else GENERAL
            sections[title] += filter(None, [option.get_help_record(ctx)])
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def invoke(self, ctx: click.Context) -> None:
        if ctx.args:
            ctx.fail(
                f"No option takes {listing(ctx.args)}. Repeat an option for each of its values, "
                "and put a value that has spaces in quotes"
            )
        given = dict(ctx.params)
        paths = [Path(given.pop(name.lower())) for name in (*self.arguments, "out")]
        options = Options(str(self.name), **given)
        with _cluster(options.scheduler, ctx.obj) if options.scheduler else nullcontext():
            getattr(import_module(self.module), f"run_{self.name}")(*paths, options, ctx.obj)


# fmt: off
SUBCOMMANDS = [
    Subcommand(
        "frontiers", "demo --out DIR", "",
        "Show what decisions and an encoder cost, on generated loans.",
        default="invarep-demo", show_default=True),
    Subcommand(
        "frontiers", "frontier DATA --out DIR",
        "loans.csv --target repaid --sensitive sex --out dir",
        "Show what each gap between groups costs, and write a report."),
    Subcommand(
        "fitting", "fit DATA --out MODEL", "loans.csv --target repaid --sensitive sex --out model",
        "Fit a predictor, an encoder or an eraser on all rows, and save it."),
    Subcommand(
        "application", "predict MODEL DATA --out FILE",
        "model new.csv --keep id --out decisions.csv",
        "Write a saved predictor's prediction for each row."),
    Subcommand(
        "application", "transform MODEL DATA --out FILE", "model new.csv --keep id --out z.parquet",
        "Write each row as a saved encoder or eraser makes it."),
    Subcommand(
        "audits", "audit DATA --out DIR", "jobs.csv --prediction hired --sensitive sex --out dir",
        "Measure anyone's predictions by group, and write a report."),
    Subcommand(
        "frontiers", "reproduce EXPERIMENT --out DIR", "synthetic --quick --out dir",
        "Run one of the paper's experiments, or resume it in its folder."),
]
# fmt: on


@click.group(
    commands=SUBCOMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": WIDEST},
)
@click.version_option(package_name="invarep", message="invarep %(version)s")
def app() -> None:
    """What invariance to a sensitive attribute costs, and the model at the point you pick.

    Start with 'invarep demo', and then run frontier on a table of your own.

    To measure decisions that have been made already, use audit. To hide an attribute in a table
    or an embedding, use fit with --encoder or --eraser.
    """


def _cluster(scheduler: str, terminal: Terminal) -> Any:
    """A block in which work can be sent to this Dask scheduler."""
    try:
        from invarep.distributed import connect
    except ImportError as error:
        raise InputError(str(error).replace("invarep.distributed", "--scheduler")) from error
    terminal.progress("Connecting")
    return connect(scheduler)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    terminal, words = Terminal(), list(arguments) or ["--help"]
    try:
        with terminal.showing_warnings(), app.make_context("invarep", words, obj=terminal) as ctx:
            app.invoke(ctx)
        return 0
    except click.exceptions.Exit:  # after --help or --version
        return 0
    except BrokenPipeError:
        return 1
    except InputError as error:
        terminal.tell("Error", error.args[0])
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "invarep"
        message = re.sub(r"(?<![.?)])$", ".", error.format_message())
        terminal.tell("Error", f"{message} See '{path} --help'.")
    except BaseException as error:  # a panic in polars is no Exception
        is_of_a_table = type(error).__module__.startswith(_TABLE_LIBRARIES)
        if not (is_of_a_table or isinstance(error, OSError | MemoryError)):
            raise
        terminal.tell("Error", _explain(error))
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
    gc.freeze()  # or Python would search all that was imported for garbage, on its way out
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
