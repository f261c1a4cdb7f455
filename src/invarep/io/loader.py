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


class TableFile:
    """A delimited, Parquet, xlsx or npz file, or a folder of Parquet files, with its header read.

    `hints` are the `Table.hints` of an earlier file, used where this one is ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "loans.csv")
    >>> _ = path.write_text("amount;sex\\n1.234,5;F\\n?;M\\n")
    >>> TableFile(path, ReadOptions()).table().collect().rows()
    [(1234.5, 'F'), (None, 'M')]
    """

    def __init__(
        self, path: str | os.PathLike[str], options: ReadOptions, hints: Hints | None = None
    ) -> None:
        self._options, self._hints = options, hints or {}
        with reading(Path(path)):
            self._raw = open_raw(Path(path), options, self._hints)
        self.header = Header(tuple(self._raw.dtypes), self._raw.arrays)

    def table(
        self,
        only: Iterable[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        levels: Mapping[str, Collection[str]] | None = None,
    ) -> Table:
        """Make the first pass, which can be made once.

        Parameters
        ----------
        only : iterable of str, optional
            The columns in use. The others raise no error and get no notice. A name here or in
            `kinds` also finds a column that differs in case or spacing, and renames it.
        kinds : mapping of column name to {"number", "category", "date", "boolean"}, optional
            Types that hold whatever the file looks like. Other columns are typed by their cells.
        levels : mapping of column name to collection of str, optional
            Known levels of categories. Other spellings of one are read as that level.
        """
        raw, kinds, levels = self._raw, dict(kinds or {}), levels or {}
        found = find_columns(kinds if only is None else only, raw.dtypes)
        names = {key: name for name, key in found.items()}
        names = {key: names.get(key, key) for key in raw.dtypes if only is None or key in names}
        for key in self.header.expand(self._options.categorical):
            kinds.setdefault(names.get(key, key), "category")
        plain = {key: plain_dtype(key, raw.dtypes[key]) for key in names}
        untyped = [
            key
            for key, name in names.items()
            if raw.is_text or kinds.get(name) not in (None, kind_of(plain[key]))
        ]

        missing = list(dict.fromkeys([*self._options.missing, *self._hints.get("missing", [])]))
        if missing:
            raw.learned["missing"] = missing
        endings = ("", ".0", ".00", ",0", ",00", EXACT)  # -999 is also written -999.0
        markers = frozenset(marker.strip() + ending for marker in missing for ending in endings)
        censuses = {names[key]: ColumnCensus(kinds.get(names[key]), markers) for key in untyped}
        with unchanging(raw.stamps), reading(raw.path):
            if raw.n_rows:
                raw.prepare(list(names))
            for frame, lines in raw.survey(untyped):
                if censuses:
                    count_batch(list(censuses.values()), frame, lines, markers)
        if not raw.n_rows:
            raise InputError(
                f"{raw.path.name} has no rows of data. Check that the export finished."
            )

        raw.notices += [f"Read column {a!r} as {b!r}." for a, b in names.items() if a != b]
        inference = Inference(raw, censuses, self._options, self._hints)
        readers = {name: inference.reader(name, levels.get(name)) for name in censuses}
        columns = {
            name: (key, readers.get(name) or Reader(plain[key], missing))
            for key, name in names.items()
        }
        return Table(raw, columns, tuple(raw.notices), raw.learned)
