"""Options declared once, as the fields of dataclasses, and shared by several subcommands."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from invarep.cli.wording import option_of


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option of its own."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = group = parameter.annotation
            parameters += inspect.signature(group).parameters.values()  # type: ignore[arg-type]
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def as_arguments(group: Any) -> list[str]:
    """Return the words that would give these options again."""
    words = []
    for field in fields(group):
        given, option = getattr(group, field.name), option_of(field.name)
        if given is True:
            words.append(option)
        elif given != field.default:
            for text in map(str, given if isinstance(given, list) else [given]):
                words += [f"{option}={text}"] if text.startswith("-") else [option, text]
    return words
