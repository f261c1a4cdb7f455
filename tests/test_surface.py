import pytest

from tests import surface

pytest.importorskip("distributed", reason="needs the dask extra")
pytest.importorskip("torch", reason="needs the torch extra")


def test_the_public_surface_is_the_pinned_one():
    assert list(surface.lines()) == surface.PINNED.read_text().splitlines(), (
        "If the change is meant, run `python -m tests.surface`. What is added is supported for "
        "good, and what is changed or removed needs its upgrade step in CHANGELOG.md."
    )
