"""What is said of an option, once: all that the parser, --help and the library's calls need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class Section:
    """A panel of --help, and the subcommands that take its options."""

    title: str | None
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Declaration:
    section: Section
    metavar: str  # empty for a flag
    help: str
    argument: str | None = None  # the Python argument that it is passed on as
    means: Any = None  # that argument's value, for a flag
    check: Callable[[str, Any], object] | None = None  # of its name and value, before any work
    needs_classes: bool = False  # whether it makes sense only for a target of classes
    needs: str | None = None  # an option without which it means nothing
    excludes: tuple[str, ...] = ()  # options that it takes the place of
    required_by: tuple[str, ...] = ()  # subcommands
    only: tuple[str, ...] | None = None  # the subcommands, if not all of the section's

    @property
    def commands(self) -> tuple[str, ...]:
        return self.only or self.section.commands

    def for_typer(self, subcommand: str, name: str, kind: Any) -> Parameter:
        """As a function's parameter. It is None, or False, if it is not given."""
        option = typer.Option(
            flag_of(name),
            metavar=self.metavar,
            help=self.help,
            rich_help_panel=self.section.title,
        )
        absent = False if kind is bool else None
        default = Parameter.empty if subcommand in self.required_by else absent
        return Parameter(
            name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
        )


def option(section: Section, metavar: str, help: str, default: Any = None, **more: Any) -> Any:
    """A field of `Options`. With the default `()`, the option can be repeated."""
    return field(default=default, metadata={"is": Declaration(section, metavar, help, **more)})


def flag(section: Section, help: str, **more: Any) -> Any:
    return option(section, "", help, False, **more)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
