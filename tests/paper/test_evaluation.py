import numpy as np
import pytest
import torch

from invarep import InputError
from invarep.paper import evaluate, load_splits


def test_the_labels_score_perfectly_and_noise_scores_at_chance(classes):
    rng = np.random.default_rng(0)
    embeddings = {
        0: [np.eye(16)[rows.y] for rows in classes],
        1: [rng.normal(size=len(rows.y)) for rows in classes],
        2: [torch.tensor(rows.s, requires_grad=True) for rows in classes],
        3: [np.zeros(len(rows.y)) for rows in classes],
    }
    labels, noise, leak, constant = evaluate(embeddings, classes, name="Mine", epochs=30)
    assert (labels.method, labels.task, labels.dimension) == ("Mine", "synthetic-classes", 16)
    assert labels.accuracy == 1
    assert max(noise.accuracy, constant.accuracy) < 0.12
    assert constant.kcc == 0 < noise.kcc < 0.3 < 0.9 < leak.kcc
    assert labels.mse is labels.dpv is None


def test_the_units_of_a_column_do_not_change_kcc(classes):
    rng = np.random.default_rng(0)
    padded = [np.c_[rows.X, rng.normal(size=len(rows.y))] for rows in classes]
    loud = [z * [1, 1, 1e-3, 1, 1e3] for z in padded]
    plain, scaled = evaluate({0: padded, 1: loud}, classes, name="Mine", epochs=1)
    assert scaled.kcc == pytest.approx(plain.kcc, abs=1e-3)
    assert plain.kcc > 0.8


def test_a_constant_predictor_has_an_mse_of_one(regression):
    (point,) = evaluate({0: [0 * r.X for r in regression]}, regression, name="None", epochs=20)
    assert point.mse == pytest.approx(1, abs=0.02)
    assert point.accuracy is None


def test_dpv_counts_every_group_however_small(data_dir, few_rows):
    adult = load_splits("adult", folder=data_dir)
    (point,) = evaluate({0: [rows.y for rows in adult]}, adult, name="Labels", epochs=3)
    y, groups = adult.test.y, adult.test.groups
    assert point.dpv == pytest.approx(np.ptp([y[groups == g].mean() for g in set(groups)]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda z: z, "Pass embeddings as"),
        (lambda z: {}, "Pass embeddings as"),
        (lambda z: {"low": z}, "Key each embedding by a number"),
        (lambda z: {0: z[:2]}, "has 2 parts"),
        (lambda z: {0: z[::-1]}, r"training embedding at 0 has shape \(400, 4\)"),
        (lambda z: {0: [z[0], z[1], z[2][:, :3]]}, r"test embedding .* expected \(400, 4\)"),
        (lambda z: {0: [part[:, :0] for part in z]}, r"expected \(1000, 1\)"),
        (lambda z: {0: [z[0], z[1] * np.nan, z[2]]}, "1,600 values that are NaN"),
        (lambda z: {0: [part.astype(str) for part in z]}, "not a matrix of numbers"),
    ],
)
def test_bad_embeddings_are_refused(classes, spoil, message):
    with pytest.raises(InputError, match=message):
        evaluate(spoil([rows.X for rows in classes]), classes, name="Mine")


@pytest.mark.parametrize("device", ["abacus", "meta"])
def test_an_unusable_device_is_refused(classes, device):
    with pytest.raises(InputError, match=f"cannot use the device '{device}'"):
        evaluate({0: [rows.X for rows in classes]}, classes, name="Mine", device=device)


@pytest.fixture
def place(bench, classes):
    return lambda embedding, width: bench("Mine", classes, plane_width=width).place(embedding)


def test_a_place_depends_only_on_the_span_of_the_embedding(classes, place):
    mixing = np.random.default_rng(0).normal(size=(4, 9)) * np.logspace(-6, 6, 9)
    plain = place([rows.X for rows in classes], 4)
    assert place([rows.X @ mixing + 1 for rows in classes], 4) == pytest.approx(plain)


def test_dep_on_classes_is_the_share_of_their_variance_that_least_squares_explains(classes, place):
    z, y = classes.test.X - classes.test.X.mean(axis=0), np.eye(16)[classes.test.y]
    explained = (z @ np.linalg.lstsq(z, y, rcond=None)[0]).var(axis=0).sum() / y.var(axis=0).sum()
    assert place([rows.X for rows in classes], 4)[0] == pytest.approx(explained)


def test_a_wide_embedding_keeps_the_directions_that_say_most_of_y(classes, place):
    rng = np.random.default_rng(0)
    labels = [np.eye(16)[rows.y][:, :2] for rows in classes]
    padded = [np.hstack([np.zeros((len(z), 1)), rng.normal(size=(len(z), 3)), z]) for z in labels]
    assert place(padded, 2)[0] > 0.99 * place(labels, 2)[0]
    assert place(padded, 2)[0] < place(padded, 5)[0]


def test_a_constant_lies_at_the_origin(classes, place):
    assert place([np.full((len(rows.y), 6), 0.1) for rows in classes], 4) == (0, 0)


def test_the_search_settles_one_grid_at_a_time_and_repeats_no_embedding(classes, bench):
    asked = []

    def embed(candidates):
        asked.extend((each["columns"], each["gain"]) for each in candidates)
        return [[c["gain"] * rows.X[:, : c["columns"]] for rows in classes] for c in candidates]

    grids = {"learning_rate": [1e-5, 1e-2], "columns": [1, 4, 2], "gain": [0, 1]}
    found = bench("Mine", classes, epochs=5).search({"columns": 1, "gain": 1}, grids, embed)
    assert found["chosen"] == {"learning_rate": 1e-2, "columns": 4, "gain": 1}
    assert asked == [(1, 1), (4, 1), (2, 1), (4, 0)]


@pytest.mark.parametrize(("name", "expected"), [("sigma_x", 1), ("width", 1), ("sigma_s", 0)])
def test_a_setting_of_the_penalty_weighs_loss_against_kcc_at_its_own_tau(
    classes, bench, name, expected
):
    """The labels take the loss from 1 to 0, and KCC from 0 to less than 1."""

    def embed(candidates):
        return [[c[name] * np.eye(16)[rows.y] for rows in classes] for c in candidates]

    found = bench("Mine", classes, epochs=10).search({"learning_rate": 3e-2}, {name: [0, 1]}, embed)
    assert found["chosen"][name] == expected
