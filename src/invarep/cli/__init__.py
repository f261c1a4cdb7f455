"""The `invarep` command: arguments and messages."""

from invarep.cli.app import main

__all__ = ["main"]
