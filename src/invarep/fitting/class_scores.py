"""Where a classifier's scores come from: a ridge regression, or the caller's own columns."""

import numpy as np

from invarep._errors import InputError, Parameter, listing
from invarep._typing import Array, Data
from invarep.core.leverage import fitted_and_lengths, leave_one_out
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener
from invarep.data.schema import named_columns
from invarep.fitting.statistics import Statistics
from invarep.models.class_scores import BaseScore


def ridge_scores(statistics: Statistics) -> tuple[Projection, float, Array]:
    """Regress the raw label columns on phi_x. Also return y's gamma, and the sample's scores.

    The attribute gets a gamma of its own. It is often far larger than the target's, and noise in
    the attribute's scores is multiplied into every decision.
    """
    sample, labels = statistics.sample, statistics.plan.labels
    n_classes = len(statistics.classes)
    whiteners = statistics.whiteners(statistics.target_contrast, statistics.sensitive_contrast)
    crosses = np.hsplit(statistics.cross_covariance, [n_classes])
    projection = statistics.projection(np.hstack(list(map(Whitener.solve, whiteners, crosses))))

    shares = statistics.own_shares * sample.left_out
    fitted, lengths = fitted_and_lengths(projection, whiteners, sample.x, statistics.n_rows)
    leverage = np.repeat(lengths * shares[:, None], [n_classes, labels.width - n_classes], axis=1)
    return (
        projection,
        whiteners[0].gamma,
        leave_one_out(fitted, statistics.centred_labels(), leverage),
    )


def find_base_score(columns: Data, statistics: Statistics) -> BaseScore:
    schema, sample, n_classes = statistics.plan.schema, statistics.sample, len(statistics.classes)
    names = named_columns(columns, schema.names, "base_score")
    if len(names) != n_classes and (len(names), n_classes) != (1, 2):
        raise InputError(
            Parameter("base_score"),
            f" names {len(names)} columns for {n_classes} classes. Name one column of "
            "probabilities for each class, in sorted order, or just one for two classes.",
        )
    if wrong := [name for name in names if name not in schema.numeric_names]:
        raise InputError(
            Parameter("base_score"), f" must be numeric, unlike {listing(wrong)}. Convert it."
        )
    places = np.array([schema.numeric_names.index(name) for name in names])
    last = BaseScore(places, reversed=False).read(sample.x)[:, -1]
    trend = sample.weights @ ((last - np.average(last, weights=sample.weights)) * sample.y.codes)
    return BaseScore(places, reversed=bool(len(names) == 1 and trend < 0))
