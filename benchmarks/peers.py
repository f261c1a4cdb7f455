"""The other tools, set up as their own users would set them."""

import pandas as pd
import polars as pl
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient

from benchmarks.targets import trees

MOMENTS = {"demographic_parity": DemographicParity, "equalized_odds": EqualizedOdds}


def for_trees(*frames):
    """pandas frames whose text is categorical, which boosted trees split on natively."""
    whole = pl.concat(frames)
    types = {c.name: pd.CategoricalDtype(sorted(set(c))) for c in whole if c.dtype == pl.String}
    return [pd.DataFrame(frame.to_dict(as_series=False)).astype(types) for frame in frames]


def exponentiated_gradient(X, y, s, budget, criterion="demographic_parity"):
    """fairlearn bounds each group's distance from the overall rate, not from the other group.

    With two groups, that is the gap times the larger one's share.
    """
    bound = budget * pd.Series(s).value_counts(normalize=True).max()
    model = ExponentiatedGradient(trees(), MOMENTS[criterion](difference_bound=bound))
    return model.fit(X, y, sensitive_features=s)
