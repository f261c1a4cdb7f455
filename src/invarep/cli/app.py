"""The command's entry point: its subcommands, and how each way of failing ends."""

import errno
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from invarep._errors import InputError
from invarep.cli import commands, terminal
from invarep.cli.grouping import flattened
from invarep.cli.reproduce import reproduce

MISTAKE = 2
SIGNALLED = 128  # plus the signal's number, as shells report it
# Early versions of Typer raise Click's error, which they export only as this base class.
UsageError: Any = getattr(typer, "TyperException", typer.BadParameter.__base__)

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    commands.demo,
    commands.frontier,
    commands.fit,
    commands.predict,
    commands.transform,
    commands.audit,
):
    app.command()(flattened(command))
app.command()(reproduce)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.show(f"invarep {version('invarep')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar=" ", callback=_show_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """What invariance to a sensitive attribute costs, and the model at the point you pick."""


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        with terminal.showing_warnings():
            command = typer.main.get_command(app)
            status = command.main(arguments or ["--help"], "invarep", standalone_mode=False)
        sys.stdout.flush()
    except InputError as error:
        terminal.tell("Error", str(error))
    except UsageError as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "invarep")
        message = re.sub(r"(?<![.?)])$", ".", error.format_message())
        terminal.tell("Error", f"{message} See '{path} --help'.", translate=False)
    except BrokenPipeError:
        return 1
    except OSError as error:
        terminal.tell("Error", _explain(error))
    except MemoryError:
        terminal.tell("Error", "Memory ran out. Use fewer columns, or a larger machine.")
    else:
        return status or 0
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


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"There is no room for the output ({error.strerror}), so the file was not written. "
            "Free some space, or choose another --out."
        )
    subject = error.filename or "A file"
    return f"{subject} cannot be used ({error.strerror or error}). Check the path and permissions."
