"""The Parquet files of a folder, and the columns that its subfolders stand for.

polars' own scan of a folder will not do: it puts part.10 before part.2, reads site=01 as 1, and
stops at a column that has a blank or a fraction in only one file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from invarep._errors import InputError, listing
from invarep.data.frames import frame_name

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}


def find_files(folder: Path) -> tuple[list[Path], list[str]]:
    """Return the data files in natural order, and notices of what is left out."""
    found = list(walk(folder))
    for place in (*_table_roots(folder.resolve()), *filter(Path.is_dir, found)):
        _refuse_logged(place)
    files: dict[Path, Path] = {}
    others, copies = set(), []
    # Of two ways to one file, the one that names its partition wins, and then the one with no link.
    real = folder.resolve()
    for file in sorted(
        filter(Path.is_file, found),
        key=lambda f: (-str(f).count("="), f.resolve() != real / f.relative_to(folder)),
    ):
        if not (file.suffix.lower() in PARQUET_SUFFIXES or is_parquet(file)):
            others.add(file.name)
        elif files.setdefault(file.resolve(), file) != file:
            copies.append(str(file.relative_to(folder)))
    if not files:
        raise InputError(f"The folder {folder} holds no Parquet files. Name a file instead.")
    skipped = {"what is not Parquet in the folder": others, "links to files already read": copies}
    notices = [
        f"Skipped {what}: {listing(sorted(names))}." for what, names in skipped.items() if names
    ]
    return sorted(files.values(), key=_natural_order), notices


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield all that is below a folder, through links too, except writers' bookkeeping."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name[0] == "." or (path.name[0] == "_" and "=" not in path.name):
            continue
        if not path.exists():
            raise InputError(f"The link {path} leads nowhere. Mend it or remove it.")
        if not any(place.is_relative_to(path.resolve()) for place in above):  # a link back up
            yield path
            if path.is_dir():
                yield from walk(path, above)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(5)
    return magic[:4] == b"PAR1" and not magic[4:].isalnum() and magic[4:] not in b",;\t\r\n"


def partition_columns(files: list[Path], root: Path) -> pl.DataFrame:
    """Turn folders named like `site=imdb` into columns, with one row a file."""
    keys = [
        dict(part.split("=", 1) for part in file.relative_to(root).parts[:-1] if "=" in part)
        for file in files
    ]
    columns = []
    for name in dict.fromkeys(name for found in keys for name in found):
        values = [found.get(name, _HIVE_NULL) for found in keys]
        text = pl.Series(frame_name(unquote(name)), map(unquote, values)).replace(_HIVE_NULL, None)
        whole = text.cast(pl.Int64, strict=False)
        columns.append(whole if whole.cast(pl.String).equals(text) else text)
    return pl.DataFrame(columns)


def _table_roots(folder: Path) -> Iterator[Path]:
    """Yield the folder, and those above it of which it may be the data or a partition."""
    yield folder
    if "=" in folder.name or folder.name == "data":
        yield from _table_roots(folder.parent)


def _refuse_logged(folder: Path) -> None:
    for kind, log in _LOGS.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is {kind} table, whose files include rows that were since deleted or "
                "changed. Export its current rows to Parquet with the program that wrote it."
            )


def _natural_order(path: Path) -> list[str | int]:
    """Sort part.2 before part.10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(path)))]
