"""From a path to a table: survey the file, and settle each column's type."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from invarep._errors import InputError
from invarep.io.cells import EXACT
from invarep.io.census import ColumnCensus, count_batch
from invarep.io.formats import open_raw, reading
from invarep.io.inference import Inference
from invarep.io.options import Hints, Kind, ReadOptions
from invarep.io.readers import Reader, kind_of, plain_dtype
from invarep.io.stamps import unchanging
from invarep.io.table import Header, Table, find_columns

DETECT = ReadOptions()


def read_header(
    path: str | os.PathLike[str], options: ReadOptions = DETECT, *, hints: Hints | None = None
) -> Header:
    """Return the names that `open_table` would give the columns, without typing any."""
    with reading(Path(path)):
        raw = open_raw(Path(path), options, hints or {})
    return Header(tuple(raw.dtypes), raw.arrays)


def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions = DETECT,
    *,
    kinds: Mapping[str, Kind] | None = None,
    only: Iterable[str] | None = None,
    levels: Mapping[str, Collection[str]] | None = None,
    hints: Hints | None = None,
) -> Table:
    """Open a delimited, Parquet, xlsx or npz file, or a folder of Parquet files.

    Parameters
    ----------
    path : path
    options : ReadOptions
    kinds : mapping of column name to {"number", "category", "date", "boolean"}, optional
        Types that hold whatever the file looks like. Other columns are typed by their cells.
    only : iterable of str, optional
        The columns in use. The others raise no error and get no notice. A name here or in
        `kinds` also finds a column that differs in case or spacing, and renames it.
    levels : mapping of column name to collection of str, optional
        Known levels of categories. Other spellings of one are read as that level.
    hints : Hints, optional
        `Table.hints` of an earlier file, used where this one is ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "loans.csv")
    >>> _ = path.write_text("amount;sex\\n1.234,5;F\\n?;M\\n")
    >>> open_table(path).collect().rows()
    [(1234.5, 'F'), (None, 'M')]
    """
    path, hints, kinds, levels = Path(path), hints or {}, dict(kinds or {}), levels or {}
    missing = list(dict.fromkeys([*options.missing, *hints.get("missing", [])]))
    # A marker such as -999 is also written -999.0.
    endings = ("", ".0", ".00", ",0", ",00", EXACT)
    markers = frozenset(marker.strip() + ending for marker in missing for ending in endings)
    with reading(path):
        raw = open_raw(path, options, hints)
    with unchanging(raw.stamps), reading(path):
        found = find_columns(kinds if only is None else only, raw.dtypes)
        names = {key: name for name, key in found.items()}
        names = {key: names.get(key, key) for key in raw.dtypes if only is None or key in names}
        for key in find_columns(options.categorical, raw.dtypes).values():
            kinds.setdefault(names.get(key, key), "category")
        plain = {key: plain_dtype(key, raw.dtypes[key]) for key in names}
        untyped = [
            key
            for key, name in names.items()
            if raw.is_text or kinds.get(name) not in (None, kind_of(plain[key]))
        ]
        censuses = {names[key]: ColumnCensus(kinds.get(names[key]), markers) for key in untyped}
        if raw.n_rows:
            raw.prepare(list(names))
        for frame, lines in raw.survey(untyped):
            if censuses:
                count_batch(list(censuses.values()), frame, lines, markers)
    if not raw.n_rows:
        raise InputError(f"{path.name} has no rows of data. Check that the export finished.")

    raw.notices += [
        f"Read column {key!r} as {name!r}." for key, name in names.items() if key != name
    ]
    inference = Inference(raw, censuses, options, hints)
    columns = {
        name: (
            key,
            inference.reader(name, levels.get(name))
            if name in censuses
            else Reader(plain[key], missing),
        )
        for key, name in names.items()
    }
    if missing:
        raw.learned["missing"] = missing
    return Table(raw, columns, tuple(raw.notices), raw.learned)
