import os
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from invarep import ConceptEraser, FairClassifier, FairScorecard, InputError, KernelEncoder
from tests.distributed.clusters import ON_THIS_MACHINE
from tests.samples import ESTIMATORS, biased, output, small

pytest.importorskip("distributed", reason="needs the dask extra")

import dask
import dask.array as da
import dask.dataframe as dd
from distributed import Client, LocalCluster

from invarep import distributed

X, y, s = biased(1200)
table = pd.DataFrame(X, columns=list("abcde")).assign(job=np.where(X[:, 1] > 0, "p", "q"), y=y, s=s)
table = table.sort_values("s", ignore_index=True)  # so that partitions hold a single group
features = [*"abcde", "job"]
pieces = [table[:0], table[:300], table[300:300], table[300:400], table[400:900], table[900:]]


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, **ON_THIS_MACHINE}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def frame(client):
    return dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=table[:0])


def fit_both(frame, kind, **parameters):
    local = small(kind, **parameters).fit(table[features], table.y, sensitive_features=table.s)
    spread = small(kind, **parameters)
    return local, distributed.fit(spread, frame[features], frame.y, sensitive_features=frame.s)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_fit_on_empty_and_single_group_partitions_equals_the_local_one(frame, kind):
    local, spread = fit_both(frame, kind, dtype="float64")
    np.testing.assert_allclose(output(spread, table), output(local, table), atol=1e-8, rtol=0)
    method = "transform" if hasattr(local, "transform") else "predict"
    lazy = getattr(distributed, method)(spread, frame).compute()
    np.testing.assert_allclose(lazy, getattr(local, method)(table), atol=1e-8, rtol=0)
    assert lazy.index.equals(table.index)


def test_float32_agrees_to_a_hundredth_of_a_standard_deviation(frame):
    local, spread = (
        m.transform(table) for m in fit_both(frame, KernelEncoder, regularization=1e-5)
    )
    assert np.abs(local - spread).max() < 0.01 * local.std()


def test_arrays_with_other_chunks_weights_and_text_labels(client):
    labels, weights = np.array(["no", "yes"])[y], np.random.default_rng(0).random(len(y))
    lazy = da.from_array(X, chunks=(500, 2))
    given = {"sensitive_features": da.from_array(s, chunks=345), "sample_weight": weights}
    spread = distributed.fit(small(FairClassifier, dtype="float64"), lazy, labels, **given)
    local = small(FairClassifier, dtype="float64").fit(
        X, labels, **given | {"sensitive_features": s}
    )
    np.testing.assert_array_equal(distributed.predict(spread, lazy).compute(), local.predict(X))


def test_a_worker_killed_in_the_second_pass_changes_nothing(client, tmp_path):
    def load(number):
        with (tmp_path / "loads").open("a") as log:
            log.write(f"{number}")
        # Each pass loads this partition once: for its length, for the survey, for the moments.
        if number == 4 and (tmp_path / "loads").read_text().count("4") == 3:
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pieces[number][features]

    lazy = dd.from_map(load, range(len(pieces)), meta=table[features][:0])
    given = {"y": table.y, "sensitive_features": table.s}
    spread = distributed.fit(small(KernelEncoder, dtype="float64"), lazy, **given)
    local = small(KernelEncoder, dtype="float64").fit(table[features], **given)
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(spread.transform(table), local.transform(table), atol=1e-8, rtol=0)


def test_mistakes_reach_the_caller_as_they_would_locally(frame):
    with pytest.raises(InputError, match=r"missing .* rows"):
        distributed.fit(
            KernelEncoder(), frame[features], frame.y.where(frame.a < 2), sensitive_features=frame.s
        )
    with pytest.raises(InputError, match="partitions"):
        distributed.fit(
            KernelEncoder(),
            frame[features],
            frame.y.repartition(npartitions=2),
            sensitive_features=frame.s,
        )
    with pytest.raises(InputError, match="not a two-dimensional Dask"):
        distributed.fit(KernelEncoder(), X, y, sensitive_features=s)


@pytest.mark.parametrize("name", ["subjects", "sample_weight"])
def test_subjects_and_weights_reach_the_fit(frame, name):
    def fitted(fit, data, *names):
        estimator = small(FairClassifier, dtype="float64")
        given = dict.fromkeys(names, (40 * data.e).abs().round())
        fit(estimator, data[features], data.y, sensitive_features=data.s, **given)
        return output(estimator, table)

    local = fitted(FairClassifier.fit, table, name)
    np.testing.assert_allclose(fitted(distributed.fit, frame, name), local, atol=1e-8)
    assert not np.allclose(fitted(FairClassifier.fit, table), local, atol=1e-8)


def test_scores_from_another_classifier(frame):
    columns = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    pipeline = make_pipeline(columns, LogisticRegression())
    local, spread = fit_both(frame, FairClassifier, estimator=pipeline, dtype="float64")
    np.testing.assert_allclose(output(spread, table), output(local, table), atol=1e-8, rtol=0)
    np.testing.assert_array_equal(
        distributed.predict(spread, frame).compute(), local.predict(table)
    )


def test_a_scorecard(frame):
    local, spread = FairScorecard(max_gap=None), FairScorecard(max_gap=None)
    local.fit(table[features], table.y, sensitive_features=table.s)
    distributed.fit(spread, frame[features], frame.y, sensitive_features=frame.s)
    np.testing.assert_array_equal(spread.decision_function(table), local.decision_function(table))
    lazy = distributed.predict(spread, frame)
    np.testing.assert_array_equal(lazy.compute(), local.predict(table))


@pytest.mark.filterwarnings("ignore:The rows are too few")
def test_an_eraser_with_groups_guessed_and_given(frame):
    numbers = list("abcde")
    local = ConceptEraser().fit(table[numbers], sensitive_features=table.s)
    spread = distributed.fit(ConceptEraser(), frame[numbers], sensitive_features=frame.s)
    guessed, given = local.transform(table), local.transform(table, sensitive_features=table.s)
    array = da.from_array(table[numbers].to_numpy(), chunks=500)
    shuffled = frame.shuffle("job")
    for lazy, expected in (
        (distributed.transform(spread, frame), guessed),
        (distributed.transform(spread, shuffled, sensitive_features=shuffled.s), given),
    ):
        erased = lazy.compute().sort_index()
        assert list(erased) == numbers
        np.testing.assert_allclose(erased, expected, atol=1e-4)  # it works in float32
    unnamed = ConceptEraser().fit(array.compute(), sensitive_features=table.s)
    lazy = distributed.transform(unnamed, array, sensitive_features=table.s)
    np.testing.assert_allclose(lazy.compute(), given, atol=1e-4)
    assert not np.allclose(guessed, given, atol=1e-4)


def test_a_partition_of_blanks_has_no_say_in_a_columns_type():
    def blanked(values):
        return pd.Series([None] * 400 + list(values[400:]), dtype=object)

    rows = table[["a", "y", "s"]].assign(
        amount=blanked(table.b), flag=blanked(table.c > 0), code=pd.Categorical(table.d.round())
    )
    columns = ["a", "amount", "flag", "code"]
    local = small(KernelEncoder, dtype="float64").fit(
        rows[columns], rows.y, sensitive_features=rows.s
    )
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        lazy, spread = dd.from_pandas(rows, 3), small(KernelEncoder, dtype="float64")
        distributed.fit(spread, lazy[columns], lazy.y, sensitive_features=lazy.s)
        z = distributed.transform(spread, lazy).compute()
    np.testing.assert_allclose(z, local.transform(rows), atol=1e-8, rtol=0)


def test_a_series_in_memory_must_be_in_the_order_of_the_frame(frame):
    with pytest.raises(InputError, match="X and y have the same pandas index"):
        distributed.fit(KernelEncoder(), frame[features], table.y[::-1], sensitive_features=frame.s)


def test_no_rows_left_give_no_rows_or_nothing_to_fit(frame):
    none, numbers = frame[frame.a > 99], list("abcde")
    eraser = ConceptEraser(kernel="linear").fit(table[numbers], sensitive_features=table.s)
    erased = distributed.transform(eraser, none, sensitive_features=none.s).compute()
    assert erased.shape == (0, 5)
    array = da.from_array(X[:0])
    assert distributed.transform(eraser, array, sensitive_features=s[:0]).compute().shape == (0, 5)
    with pytest.raises(InputError, match="nothing to fit"):
        distributed.fit(KernelEncoder(), none[features], none.y, sensitive_features=none.s)


def test_dask_tells_two_fits_of_the_same_parameters_apart():
    """It takes tasks with the same token for one, and would give both the first's output."""
    fits = [small(KernelEncoder).fit(X, target, sensitive_features=s) for target in (y, y[::-1])]
    lazy = [dask.delayed(fit.transform, pure=True)(X) for fit in fits]
    for z, fit in zip(dask.compute(*lazy, scheduler="sync"), fits, strict=True):
        np.testing.assert_allclose(z, fit.transform(X))
