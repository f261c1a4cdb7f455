"""The one error and the one warning that invarep raises about its input."""

import sys
import warnings
from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake that the caller can correct. The message names the cause and the remedy."""


class InvarepWarning(UserWarning):
    """A result was produced, with a caveat that the caller should read."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside this package and scikit-learn's wrappers."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("invarep.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InvarepWarning, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote items for a message: "'a', 'b' and 3 more"."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(given: object, choices: Collection[object]) -> str:
    """Return a sentence that offers the closest choice, or else lists them."""
    spelled = {str(choice).casefold(): choice for choice in choices}
    if close := get_close_matches(str(given).casefold(), spelled, n=1):
        return f"Did you mean {spelled[close[0]]!r}?"
    return f"Choose from {listing(choices, most=20)}."


def check_choice(name: str, given: object, choices: Collection[object]) -> None:
    """Refuse an argument that is not one of `choices`."""
    if not any(
        given is choice or (isinstance(given, str) and given == choice) for choice in choices
    ):
        raise InputError(f"{name} cannot be {given!r}. {suggestion(given, choices)}")
