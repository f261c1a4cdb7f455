from contextlib import nullcontext
from itertools import count

import numpy as np
import pandas as pd
import pytest

from invarep import InputError, KernelEncoder

pytest.importorskip("distributed", reason="needs the dask extra")

import dask
import dask.dataframe as dd
from distributed import Client

from invarep import distributed
from invarep.distributed import paired
from tests.distributed.clusters import ON_THIS_MACHINE

N = 600
ROW = np.arange(N)
TABLE = pd.DataFrame(
    {"a": ROW, "y": ROW, "s": ROW, "unused": 0, "key": np.random.default_rng(0).integers(0, 9, N)}
)
LOOKUP = pd.DataFrame({"key": range(9), "more": 1})
STEPS = {
    "none": lambda frame: frame,
    "set_index": lambda frame: frame.set_index("key"),
    "sort": lambda frame: frame.sort_values("key").reset_index(drop=True),
    "merge": lambda frame: frame.merge(dd.from_pandas(LOOKUP, 3), on="key", broadcast=False),
    "sample": lambda frame: frame.shuffle("key").sample(frac=0.5),
    "filter": lambda frame: frame.shuffle("key").query("a > 50").repartition(npartitions=2),
}


@pytest.fixture(scope="module", params=["threads", "client"])
def frame(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(TABLE, npartitions=6).to_parquet(folder, write_index=False)
    options = {"processes": False, "threads_per_worker": 3, **ON_THIS_MACHINE}
    with Client(**options) if request.param == "client" else nullcontext():
        yield dd.read_parquet(folder)


def one_pass(parts):
    """Each argument's values, which are equal where the rows belong together."""
    pieces = dask.compute(*parts)
    return [np.concatenate([np.ravel(piece[name]) for piece in pieces]) for name in pieces[0]]


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_frame_stay_together_and_every_pass_is_alike(frame, step):
    frame = STEPS[step](frame)
    parts, lengths = paired({"X": frame[["a"]], "y": frame.y + 0, "s": frame[["s"]].astype(float)})
    first, *others = *one_pass(parts), *one_pass(parts)
    assert len(set(first)) == len(first) == sum(lengths) > N / 3
    for values in others:
        np.testing.assert_array_equal(values, first)


def test_arrays_and_series_of_a_folder_are_cut_alike(frame):
    X = frame[["a", "y", "s"]].to_dask_array()[:, :1]
    for values in one_pass(paired({"X": X, "y": frame.y, "s": frame.s.values, "w": ROW})[0]):
        np.testing.assert_array_equal(values, ROW)


def test_columns_of_one_shuffled_array_stay_together(frame):
    array = frame.shuffle("key").to_dask_array()
    np.testing.assert_array_equal(*one_pass(paired({"X": array[:, :1], "y": array[:, 1]})[0]))


@pytest.mark.parametrize("step", ["set_index", "merge"])
@pytest.mark.parametrize(
    "apart", [lambda y: y.values, lambda y: y.compute()], ids=["array", "memory"]
)
def test_what_was_shuffled_apart_is_refused(frame, step, apart):
    frame = STEPS[step](frame)
    with pytest.raises(InputError, match="one Dask frame before that step"):
        one_pass(paired({"X": frame[["a"]], "y": apart(frame.y)})[0])


def test_an_index_of_keys_shows_whether_rows_match(frame):
    X, y = frame.set_index("s")[["a"]], TABLE.set_index("s").y
    np.testing.assert_array_equal(*one_pass(paired({"X": X, "y": y})[0]))
    with pytest.raises(InputError, match="same pandas index in different orders"):
        one_pass(paired({"X": dd.from_pandas(TABLE, 1), "y": TABLE.y[::-1]})[0])


def test_only_the_columns_in_use_are_read():
    read = set()

    def load(rows, columns=None):
        read.update(columns or TABLE.columns)
        return TABLE[rows][columns or TABLE.columns]

    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "disk"}):
        frame = dd.from_map(load, [slice(300), slice(300, N)], meta=TABLE[:0]).set_index("key")
        read.clear()
        one_pass(paired({"X": frame[["a"]], "y": frame.y})[0])
    assert read == {"a", "y", "key"}


def test_rows_that_change_between_passes_stop_the_fit():
    passes = count()
    frame = dd.from_map(lambda _: TABLE[next(passes) :], [0], meta=TABLE[:0])
    with dask.config.set(scheduler="sync"), pytest.raises(InputError, match="in one pass and"):
        distributed.fit(KernelEncoder(), frame[["a"]], frame.y, sensitive_features=frame.key)
