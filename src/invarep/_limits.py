"""The sizes past which invarep refuses, each with its way out."""

from dataclasses import dataclass

from invarep._errors import InputError, Message, Parameter

FEWEST_ROWS = 10
"""With fewer, a group or a part of a split is too noisy for any figure to be given."""


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    remedy: str

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise InputError(
                f"{subject} has {count:,} {self.unit}, past the limit of {self.most:,}. ",
                self.remedy,
            )


EXACT_ROWS = Limit(20_000, "rows", "Use kernel='gaussian', which approximates it at any size.")
FEATURES = Limit(8_192, "features", "Use kernel='gaussian' with a smaller n_features.")
LABEL_FEATURES = Limit(8_192, "cells", "Merge rare classes or groups.")
COMPONENTS = Limit(1_024, "columns", Message("Lower ", Parameter("n_components"), "."))
GROUPS = Limit(1_000, "groups", "Merge rare values, or use fewer sensitive columns.")
CLASSES = Limit(1_000, "classes", "Merge rare classes, or treat the target as continuous.")
COLUMNS = Limit(20_000, "columns", "Select or compress the columns first.")
ERASED_COLUMNS = Limit(
    32_768,
    "columns times groups",
    Message("Merge groups, compress the columns, or use ", Parameter("kernel", "linear"), "."),
)
WORKBOOK_BYTES = Limit(10**9, "bytes when unpacked", "Save the sheet as CSV or Parquet.")
