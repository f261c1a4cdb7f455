import pickle

import numpy as np
import polars as pl
import pytest

from invarep._errors import InputError
from tests.io.tables import open_table


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_arrays_become_columns(tmp_path, small_batches, save, order):
    embedding = np.arange(60, dtype=np.float16).reshape(30, 2).copy(order)
    save(tmp_path / "a.npz", embedding=embedding, site=np.array(["a", "b"] * 15), version=1)
    table = open_table(tmp_path / "a.npz")
    assert table.schema == {"embedding_0": pl.Float32, "embedding_1": pl.Float32, "site": pl.String}
    assert table.header.arrays == {"embedding": ("embedding_0", "embedding_1")}
    assert "'version'" in table.notices[0]
    parts = [
        pickle.loads(pickle.dumps(p))()
        for p in table.only(table.header.arrays["embedding"]).parts()
    ]
    assert len(parts) == 3
    np.testing.assert_array_equal(pl.concat(parts).to_numpy(), embedding)
    np.testing.assert_array_equal(table.collect().drop("site"), embedding)


def test_an_array_of_objects_is_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(2), y=np.array(["a", None]), id=np.array([7, 8]))
    with pytest.raises(InputError, match="Python objects"):
        open_table(tmp_path / "a.npz")
    table = open_table(tmp_path / "a.npz", only=["x"])
    assert table.aligned(["id"]).collect().rows() == [(0, 7), (1, 8)]
    assert table.collect().rows() == [(0,), (1,)]


def test_too_many_columns_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((1, 20_001)))
    with pytest.raises(InputError, match="20,001 columns"):
        open_table(tmp_path / "a.npz")


def test_the_review_embeddings(data_dir):
    assert open_table(data_dir / "reviews_minilm.npz").collect().shape == (3_000, 386)
