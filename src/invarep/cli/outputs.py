"""Refusing a place for the output before the work, not after it."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from invarep._errors import InputError
from invarep._files import is_stream
from invarep.io import check_not_input


def check_file(path: Path, *inputs: Path) -> None:
    check_not_input(path, *inputs)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if is_stream(path):
        return
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, so nothing can be put in it. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"The folder {folder} cannot be written to ({error.strerror}). Choose another --out."
        ) from error


def check_folder(folder: Path, names: Collection[str], *inputs: Path) -> None:
    for name, kind in (("frontier.json", "a frontier"), ("audit.json", "an audit")):
        if name not in names and (folder / name).exists():
            raise InputError(
                f"{folder} holds the results of {kind}, whose report.html this run would replace. "
                f"Choose another --out, or remove {name} from it."
            )
    for name in names:
        check_file(folder / name, *inputs)


def written(paths: Sequence[Path]) -> str:
    return f"Wrote {', '.join(path.name for path in paths)} to {paths[0].parent}"
