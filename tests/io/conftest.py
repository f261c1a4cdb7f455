import pytest

from invarep.io import ReadOptions
from tests.io.tables import open_table


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and open it."""

    def read(
        content, name="data.csv", *, kinds=None, only=None, levels=None, hints=None, **options
    ):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(
            path, ReadOptions(**options), kinds=kinds, only=only, levels=levels, hints=hints
        )
        frame = table.collect()
        assert dict(frame.schema) == table.schema
        assert frame.height == table.n_rows
        return table

    return read


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("invarep.io.delimited.CHUNK_CHARS", 64)
    monkeypatch.setattr("invarep.io.delimited.COLUMN_CHARS", 1)
    monkeypatch.setattr("invarep.io.raw.BATCH_CELLS", 40)
