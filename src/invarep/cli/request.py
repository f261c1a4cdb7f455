"""The options of one command line, as the layers below take them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from invarep.cli.grouping import as_arguments
from invarep.cli.options import Features, Model
from invarep.cli.recipe import Recipe
from invarep.cli.roles import Choices, Roles
from invarep.io import ReadOptions
from invarep.io.cells import split_list

SUGGESTED_MODEL = "model.safetensors"


@dataclass(frozen=True)
class Request:
    data: Path
    groups: Sequence[Any]  # dataclasses from `options`
    others: Mapping[str, Any]

    @property
    def scheduler(self) -> str | None:
        return self.others.get("scheduler")

    def read_options(self) -> ReadOptions:
        given = self._given(ReadOptions)
        if "names" in given:
            given["names"] = tuple(split_list(given["names"]))
        given["missing"] = tuple(x for text in given.get("missing", ()) for x in split_list(text))
        return ReadOptions(**given)

    def choices(self) -> Choices:
        return Choices(**self._given(Choices))

    def recipe(self) -> Recipe:
        given = self._given(Recipe)
        if "criterion" in given:
            given["criterion"] = given["criterion"].replace("-", "_")
        return Recipe(**given)

    def fit_command(self, roles: Roles) -> list[str]:
        """The words that fit on the same columns, except for the dial."""
        compared = [c.column for c in roles.predictions if c.column not in roles.features]
        # A line break in a header could not be pasted, and a space finds the same column.
        compared = [re.sub(r"[\t\r\n]+", " ", name) for name in compared]
        words = ["invarep", "fit", ("./" if str(self.data)[0] == "-" else "") + str(self.data)]
        for group in self.groups:
            if isinstance(group, Model):
                group = replace(group, max_gap=None, tau=None)
            elif isinstance(group, Features) and not group.features:
                group = replace(group, drop=list(dict.fromkeys([*(group.drop or ()), *compared])))
            words += as_arguments(group)
        return [*words, "--out", SUGGESTED_MODEL]

    def _given(self, kind: Any) -> dict[str, Any]:
        """The options that were given and are fields of the dataclass `kind`."""
        values = {name: value for group in self.groups for name, value in asdict(group).items()}
        values |= self.others
        return {f.name: values[f.name] for f in fields(kind) if values.get(f.name) is not None}
