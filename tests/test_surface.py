from pathlib import Path

import pytest

from tests import surface

pytest.importorskip("distributed", reason="needs the dask extra")


def test_the_public_surface_is_the_pinned_one():
    pinned = set(Path(surface.__file__).with_suffix(".txt").read_text().splitlines())
    found = set(surface.lines())
    assert not sorted(pinned - found), "Users' programs depend on these. Bring them back."
    assert not sorted(found - pinned), "These will be supported for good. Pin them, or hide them."
