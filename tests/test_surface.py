import pytest

from tests import surface

pytest.importorskip("distributed", reason="needs the dask extra")
pytest.importorskip("torch", reason="needs the torch extra")


def test_the_public_surface_is_the_pinned_one():
    pinned, found = surface.pinned(), set(surface.lines())
    kept = found | {f"{line} (required)" for line in found}  # an option may become optional
    assert not sorted(pinned - kept), "Users' programs depend on these. Bring them back."
    assert not sorted(found - pinned), "These will be supported for good. Pin them, or hide them."
