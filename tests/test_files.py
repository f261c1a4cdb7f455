import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from invarep._files import write_together

NAMES = ("a.json", "b.csv", "c.html")
MOVES = 2 * len(NAMES)


def results(version):
    return dict.fromkeys(NAMES, version)


def held(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_set_is_replaced_and_other_files_and_links_stay(tmp_path):
    folder = tmp_path / "out"
    write_together(folder, results(b"old"))
    (folder / "notes.txt").write_text("mine")
    (folder / "c.html").rename(tmp_path / "served.html")
    (folder / "c.html").symlink_to(tmp_path / "served.html")
    assert write_together(folder, results(b"new")) == [folder / name for name in NAMES]
    assert held(folder) == results(b"new") | {"notes.txt": b"mine"}
    assert (tmp_path / "served.html").read_bytes() == b"new"


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize(
    ("owner", "call", "fails_at"),
    [*((os, "fsync", i) for i in range(3)), *((Path, "replace", i) for i in range(MOVES))],
)
def test_a_failure_at_any_step_leaves_the_old_set(
    tmp_path, monkeypatch, owner, call, fails_at, error
):
    write_together(tmp_path, results(b"old"))
    real, calls = getattr(owner, call), iter(range(100))

    def failing(*arguments):
        if next(calls) == fails_at:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, call, failing)
    with pytest.raises(error):
        write_together(tmp_path, results(b"new"))
    assert held(tmp_path) == results(b"old")


def test_at_no_moment_are_old_and_new_side_by_side(tmp_path, monkeypatch):
    """What stands between two renames is what a kill would leave."""
    write_together(tmp_path, results(b"old"))
    real, seen = Path.replace, []

    def watched(*arguments):
        real(*arguments)
        seen.append({content for name, content in held(tmp_path).items() if name in NAMES})

    monkeypatch.setattr(Path, "replace", watched)
    write_together(tmp_path, results(b"new"))
    assert len(seen) == MOVES
    assert max(map(len, seen)) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be locked")
def test_runs_at_the_same_time_leave_the_set_of_one(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(lambda run: write_together(tmp_path, results(b"%d" % run)), range(4)))
            assert held(tmp_path) == results(held(tmp_path)["a.json"])
