"""Noticing a file that changes while it is read in several passes."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from invarep._errors import InputError


class Stamp(NamedTuple):
    host: str
    size: int
    modified: int
    inode: int

    @classmethod
    def of(cls, file: Path) -> Self:
        status = file.stat()
        return cls(platform.node(), status.st_size, status.st_mtime_ns, status.st_ino)

    def matches(self, now: "Stamp") -> bool:
        """Another machine may hold its own copy of the file, with only the size in common."""
        return self == now if self.host == now.host else self.size == now.size


def stamp(files: Iterable[Path]) -> dict[Path, Stamp]:
    return {file: Stamp.of(file) for file in files}


def check_unchanged(stamps: Mapping[Path, Stamp]) -> None:
    for file, before in stamps.items():
        if not file.exists() and before.host != platform.node():
            raise InputError(f"A worker has no file {file}. Put it at that path on every worker.")
        if not (file.exists() and before.matches(Stamp.of(file))):
            raise InputError(
                f"{file} changed while it was being read. Wait until it is complete, or copy "
                "it, and run again."
            )


@contextmanager
def unchanging(stamps: Mapping[Path, Stamp]) -> Iterator[None]:
    """Check the files after the block. A change also explains any error within it."""
    try:
        yield
    except Exception:
        check_unchanged(stamps)
        raise
    check_unchanged(stamps)
