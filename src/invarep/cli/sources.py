"""The rows of a file that take part, numbered from 0 in its order, here or on a cluster."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import accumulate
from operator import add

import polars as pl

from invarep.cli.overview import Overview
from invarep.cli.passes import Passes
from invarep.cli.roles import Roles
from invarep.cli.selection import rows_of, select
from invarep.data.rows import Batches, Rows, Source
from invarep.data.survey import Survey
from invarep.io import Part


def overview_of(passes: Passes, roles: Roles, survey_of: Callable[[Rows], Survey]) -> Overview:
    look = partial(Overview.of, roles=roles, survey_of=survey_of)
    if passes.on_cluster:
        parts = passes.table.parts()
        sizes = passes.on_workers("Counting", partial(_count, roles), parts)
        numbered = list(zip(parts, accumulate(sizes, initial=0), strict=False))
        return reduce(add, passes.on_workers("Surveying", partial(_look_at, look), numbered))
    frames = passes.frames("Surveying")
    total = look(next(frames), 0)
    for frame in frames:
        total += look(frame, total.rows_used)
    return total


def source_of(passes: Passes, roles: Roles) -> Source:
    if passes.on_cluster:
        from invarep.distributed.cluster import Partitions

        passes.terminal.progress("Fitting on the cluster")
        return Partitions.of([partial(_load, roles, part) for part in passes.table.parts()])

    def read() -> Iterator[Rows]:
        start = 0
        for frame in passes.frames("Fitting", roles.columns):
            rows = rows_of(roles, select(roles, frame)[0], start)
            start += len(rows)
            yield from rows.batches()
        passes.terminal.progress("Solving")

    return Batches(read)


def _count(roles: Roles, part: Part) -> int:
    return select(roles, part.load(roles.others))[0].height


def _look_at(look: Callable[[pl.DataFrame, int], Overview], numbered: tuple[Part, int]) -> Overview:
    part, start = numbered
    return look(part.load(), start)


def _load(roles: Roles, part: Part) -> Rows:
    return rows_of(roles, select(roles, part.load(roles.columns))[0])
