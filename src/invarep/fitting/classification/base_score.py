"""Reading the caller's own scores: probabilities as they are, anything else through a curve."""

import numpy as np

from invarep._errors import InputError, Parameter, listing
from invarep._typing import Data
from invarep.core.logistic import LogisticCalibration
from invarep.data.schema import named_columns
from invarep.fitting.statistics import Statistics
from invarep.models.class_scores import BaseScore

MOSTLY = 0.9
"""With this share between 0 and 1 a column holds probabilities, and the rest are mistakes."""


def find_base_score(columns: Data, statistics: Statistics) -> BaseScore:
    schema, sample, n_classes = statistics.plan.schema, statistics.sample, len(statistics.classes)
    names = named_columns(columns, schema.names, "base_score")
    if len(names) != n_classes and (len(names), n_classes) != (1, 2):
        raise InputError(
            Parameter("base_score"),
            f" names {len(names)} columns for {n_classes} classes. Name one column of scores "
            "for each class, in sorted order, or just one for two classes.",
        )
    if wrong := [name for name in names if name not in schema.numeric_names]:
        raise InputError(
            Parameter("base_score"), f" must be numeric, unlike {listing(wrong)}. Convert it."
        )
    places = np.array([schema.numeric_names.index(name) for name in names])
    scores = sample.x.numbers[:, places].astype(np.float64)
    ranks = np.searchsorted(np.sort(scores[:, -1]), scores[:, -1])  # an outlier cannot turn these
    trend = sample.shares @ ((ranks - sample.shares @ ranks) * sample.y.codes)
    base = BaseScore(places, reversed=bool(len(names) == 1 and trend < 0))
    if np.mean(~((scores < 0) | (scores > 1))) >= MOSTLY:
        return base
    n_rows = sample.effective_sizes().item()
    calibration = LogisticCalibration.fit(base.raw(sample.x), sample.y.codes, sample.shares, n_rows)
    return BaseScore(places, base.reversed, calibration)
