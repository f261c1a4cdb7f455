"""All that reaches the terminal. Whatever a file holds is shown as text and never acted on."""

import os
import re
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from invarep._errors import InvarepWarning
from invarep.cli.wording import as_options

WIDEST = 100
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

warned: list[str] = []
"""This run's warnings, which a report repeats."""


def printable(text: str) -> str:
    """Spell out control characters, and those that reorder a line."""
    return _UNSEEN.sub(lambda match: repr(match[0])[1:-1], text)


def show(*lines: str) -> None:
    """Print results as they are."""
    for line in lines:
        print(printable(line), flush=True)


def say(text: str, label: str = "", stream: TextIO | None = None) -> None:
    """Print a paragraph after a label. It is wrapped for a reader, and one line for a program."""
    stream, text = stream or sys.stdout, printable(text)
    if stream.isatty() or "COLUMNS" in os.environ:
        text = textwrap.fill(
            text,
            min(shutil.get_terminal_size().columns, WIDEST) - 1,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        )
    else:
        text = label + text
    print(text, file=stream, flush=True)


def tell(kind: str, message: str, *, translate: bool = True) -> None:
    """Print a note, a warning or an error."""
    say(as_options(message) if translate else message, f"{kind}: ", sys.stderr)


def caution(message: str) -> None:
    """Print a warning, unless it has been printed already."""
    if (message := as_options(message)) not in warned:
        warned.append(message)
        tell("Warning", message, translate=False)


@contextmanager
def showing_warnings() -> Iterator[None]:
    warned.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("always", InvarepWarning)
        warnings.showwarning = lambda message, *_, **__: caution(str(message))
        yield


class ProgressBar:
    """One line on standard error, if that is a terminal. It is gone once `clear` is called."""

    def __init__(self) -> None:
        self._stop: Callable[[], None] | None = None
        self._update: Callable[[int], None] = lambda _: None
        self._stage: tuple[str, int | None] | None = None

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self._stage != (stage, total) and sys.stderr.isatty():
            self.clear()
            self._start(stage, total)
        self._update(done)

    def clear(self) -> None:
        if self._stop:
            self._stop()
        self._stop = self._stage = None

    def _start(self, stage: str, total: int | None) -> None:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(file=sys.stderr),
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(printable(stage), total=total)
        bar.start()
        self._stage, self._stop = (stage, total), bar.stop
        self._update = lambda done: bar.update(task, completed=done)
