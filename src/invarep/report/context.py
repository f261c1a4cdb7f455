"""What a report says of the input, which a result does not know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from invarep.evaluation.leakage.screening import Screening
from invarep.report.command import command_line


@dataclass(frozen=True, kw_only=True)
class Context:
    file_name: str
    target: str | None
    sensitive: Sequence[str]
    rows_read: int
    rows_used: int
    prediction: str | None = None  # the column or condition under audit
    column_types: Mapping[str, str] = field(default_factory=dict)  # of the features, in words
    columns_left_out: Mapping[str, str] = field(default_factory=dict)  # name: why
    rows_left_out: Mapping[str, int] = field(default_factory=dict)  # why: how many
    notes: Sequence[str] = ()  # how the file was read
    warnings: Sequence[str] = ()  # those of `screening` are shown without being listed here
    screening: Screening | None = None
    fit_command: Sequence[str] = ()  # ["invarep", "fit", ...] from the report's folder, no dial
    record: Mapping[str, Any] | None = None  # version, command, seed, sha256, libraries

    @property
    def command(self) -> str:
        """The line that does this run again."""
        return command_line(self.record["command"] if self.record else ())
