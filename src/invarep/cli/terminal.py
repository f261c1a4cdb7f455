"""All that reaches the terminal. Whatever a file holds is shown as text and never acted on."""

import os
import re
import shutil
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TextIO

from invarep._display import text_table
from invarep._errors import Argument, InvarepWarning, is_number, spelled
from invarep.cli.options import DECLARED, flag_of

WIDEST = 100
MOST_NOTES = 12
"""A wide table can have a note on every column. A report lists them all."""

# The library's messages name Python arguments. In the terminal they name the options.
_OPTIONS = {name: name for name in DECLARED} | {
    declared.argument: name for name, declared in DECLARED.items() if declared.argument
}
_OTHERS = {
    "InvariantEncoder": "--encoder",
    "X": "the features",
    "categorical_features": "--categorical",
    "control_features": "--within",
    "monotonic_cst": "--increasing or --decreasing",
    "sample_weight": "--weight",
    "scores": "--score",
    "sensitive_type='probabilities'": "--sensitive-probabilities",
    "subjects": "--subject",
    "test_rows": "--test",
    "sensitive_features": "the sensitive attribute",
    "y": "the target",
    "y_pred": "the prediction",
    "y_true": "the target",
}
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, and those that reorder a line."""
    return _UNSEEN.sub(lambda match: repr(match[0])[1:-1], text)


class Terminal:
    """One run's results on standard output, and its progress and caveats on standard error."""

    def __init__(self) -> None:
        self.warnings: list[str] = []  # which a report repeats
        self._bar: Any = None  # rich's, which is imported only for a terminal
        self._stage: tuple[str, int | None] | None = None

    def show(self, *lines: str) -> None:
        """Print lines as they are."""
        self.clear()
        for line in lines:
            print(printable(line), flush=True)

    def say(self, text: str, label: str = "", stream: TextIO | None = None) -> None:
        """Print a paragraph after a label: wrapped for a reader, and one line for a program."""
        self.clear()
        stream, text = stream or sys.stdout, printable(as_options(text))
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

    def summarise(self, blocks: Iterable[str | Sequence[Sequence[str]]]) -> None:
        """Print paragraphs, and tables that are given as rows of cells."""
        for block in blocks:
            if isinstance(block, str):
                self.say(block)
            else:
                cells = [[printable(as_options(cell)) for cell in row] for row in block]
                self.show("", *text_table(cells).split("\n"))

    def tell(self, kind: str, message: str) -> None:
        """Print a note, a warning or an error."""
        self.say(message, f"{kind}: ", sys.stderr)

    def note(self, notes: Sequence[str]) -> None:
        """Say how a file was read."""
        for note in notes[:MOST_NOTES]:
            self.tell("Note", note)
        if (rest := len(notes) - MOST_NOTES) > 0:
            self.tell("Note", f"Not shown: {rest:,} more on reading the file.")

    def warn(self, message: str) -> None:
        """Print a warning, unless it has been printed already."""
        if (message := as_options(message)) not in self.warnings:
            self.warnings.append(message)
            self.tell("Warning", message)

    @contextmanager
    def showing_warnings(self) -> Iterator[None]:
        def show(warning: Warning | str, *_: object, **__: object) -> None:
            self.warn(warning.args[0] if isinstance(warning, InvarepWarning) else str(warning))

        with warnings.catch_warnings():
            warnings.simplefilter("always", InvarepWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield

    def progress(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """Show a bar on standard error, if that is a terminal, until something is printed."""
        if self._stage != (stage, total) and sys.stderr.isatty():
            from rich import console, markup, progress

            self.clear()
            self._stage, screen = (stage, total), console.Console(file=sys.stderr)
            self._bar = progress.Progress(
                console=screen, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._bar.add_task(markup.escape(printable(stage)), total=total)
            self._bar.start()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done)

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._stage = None


def as_options(message: str) -> str:
    """Respell the parameters of a message. Its plain text, and so the user's own, is left alone.

    Examples
    --------
    >>> from invarep._errors import Message
    >>> as_options(Message("Raise ", Argument("max_gap", 0.02), " for 'max_gap'."))
    "Raise --max-gap 0.02 for 'max_gap'."
    """
    text = spelled(message, _spell)
    return text if text[:1] == message[:1] else text[0].upper() + text[1:]


def respelled(result: Any) -> Any:
    """The same audit, point or verdict, with notes that name options."""
    return replace(result, notes=tuple(map(as_options, result.notes)))


def _spell(parameter: Argument) -> str:
    if other := _OTHERS.get(str(parameter)):
        return other
    name, value = _OPTIONS.get(parameter.name), parameter.value
    if name and (value is None or value == DECLARED[name].means):
        return flag_of(name)
    if name and DECLARED[name].metavar:
        return f"{flag_of(name)} {format(value, 'g') if is_number(value) else value}"
    return str(parameter)  # no option does this
