"""Writing a file, or a set of files, whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def is_stream(path: Path) -> bool:
    """Tell a pipe or a device, which is written in place since it cannot be renamed over."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended without error."""
    if is_stream(path := Path(path)):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    with _scratch_name(target) as draft:
        with _drafting(draft, target) as file:
            yield file
        draft.replace(target)


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_together(folder: str | os.PathLike[str], contents: Mapping[str, bytes]) -> list[Path]:
    """Replace files that belong together, and return their paths.

    Each has a name within `folder`, or an absolute path. All are written under other names first,
    and every old one leaves before a new one comes. So an error or a signal leaves the old set,
    and not even a kill leaves old beside new.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    with ExitStack() as scratch:
        leaving, coming = [], []
        for name, content in contents.items():
            if is_stream(path := Path(folder, name)):
                path.write_bytes(content)
                continue
            if (target := path.resolve()).is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            leaving.append((target, scratch.enter_context(_scratch_name(target))))
            coming.append((scratch.enter_context(_scratch_name(target)), target))
            with _drafting(*coming[-1]) as file:
                file.write(content)
        with suppress(ImportError, OSError):  # another run waits, where a folder can be locked
            import fcntl

            scratch.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        _rename_all([(old, aside) for old, aside in leaving if old.exists()] + coming)
    return [Path(folder, name) for name in contents]


def _rename_all(moves: list[tuple[Path, Path]]) -> None:
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.replace(source)
        raise


@contextmanager
def _scratch_name(beside: Path) -> Iterator[Path]:
    beside.parent.mkdir(parents=True, exist_ok=True)
    path = beside.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _drafting(draft: Path, target: Path) -> Iterator[BinaryIO]:
    with draft.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        shutil.copymode(target, draft)
