"""Command lines that can be pasted into this system's shell."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from invarep.report.context import Context


def fit_command(context: "Context", dial: str, setting: float, rate: float | None = None) -> str:
    """The command that fits this setting, at another selection rate if one is given."""
    words = list(context.fit_command)
    if rate is not None:
        if "--selection-rate" in words:
            place = words.index("--selection-rate")
            del words[place : place + 2]
        words += ["--selection-rate", f"{rate:g}"]
    return command_line([*words, "--" + dial.replace("_", "-"), f"{setting:.10g}"])


def command_line(words: Iterable[str], *, windows: bool = os.name == "nt") -> str:
    return " ".join(map(_for_windows, words)) if windows else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes serve both cmd and PowerShell. For what they would expand, PowerShell wins."""
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    if re.search(r'[$`"%\u201c-\u201e]|\\$', word):
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'
