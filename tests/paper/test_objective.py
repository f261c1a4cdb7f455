from dataclasses import replace

import numpy as np
import pytest

from invarep.paper.closed_form import D_METHOD, L_METHOD, START, SpectralMethod
from invarep.paper.splits import place


def test_a_place_depends_only_on_the_span_of_the_embedding(classes):
    mixing = np.random.default_rng(0).normal(size=(4, 9)) * np.logspace(-6, 6, 9)
    plain = place([rows.X for rows in classes], classes, 4)
    assert place([rows.X @ mixing + 1 for rows in classes], classes, 4) == pytest.approx(plain)


def test_dep_on_classes_is_the_share_of_their_variance_that_least_squares_explains(classes):
    z, y = classes.test.X - classes.test.X.mean(axis=0), np.eye(16)[classes.test.y]
    explained = (z @ np.linalg.lstsq(z, y, rcond=None)[0]).var(axis=0).sum() / y.var(axis=0).sum()
    assert place([rows.X for rows in classes], classes, 4)[0] == pytest.approx(explained)


def test_a_wide_embedding_keeps_the_directions_that_say_most_of_y(classes):
    rng = np.random.default_rng(0)
    labels = [np.eye(16)[rows.y][:, :2] for rows in classes]
    padded = [np.hstack([np.zeros((len(z), 1)), rng.normal(size=(len(z), 3)), z]) for z in labels]
    assert place(padded, classes, 2)[0] > 0.99 * place(labels, classes, 2)[0]
    assert place(padded, classes, 2)[0] < place(padded, classes, 5)[0]


def test_a_constant_lies_at_the_origin(classes):
    assert place([np.full((len(rows.y), 6), 0.1) for rows in classes], classes, 4) == (0, 0)


def test_on_the_training_rows_the_curves_are_ordered_as_the_theorems_say(classes, protocol):
    tau, same_rows = 0.7, replace(classes, test=classes.train)
    exact = replace(protocol, n_features=None, taus=(tau,), epochs=1)
    settings = {**START, "learning_rate": 1e-2}
    methods = L_METHOD, D_METHOD, SpectralMethod("Spectral-ARL", "linear")
    points = [method.trace(same_rows, exact, settings)[0] for method in methods]
    on_labels, on_data, linear = ((1 - tau) * p.dep_y - tau * p.dep_s for p in points)
    assert on_labels > on_data > linear
