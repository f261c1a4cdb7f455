"""The other tools, set up as their own users would set them."""

import numpy as np
import pandas as pd
import polars as pl
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from sklearn.model_selection import train_test_split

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


def oxonfair(X, y, s, budget, criterion="demographic_parity"):
    """Trees learn the target and the groups from 70% of the rows, and the rest set the thresholds.

    For two groups. The hybrid search is slower than its default, and was more accurate on Adult.
    """
    from oxonfair import FairPredictor, group_metrics

    X, X_held, y, y_held, s, s_held = train_test_split(X, y, s, test_size=0.3, random_state=0)
    model = FairPredictor(
        trees().fit(X, y),
        {"data": X_held, "target": np.asarray(y_held)},
        s_held,
        inferred_groups=trees().fit(X, s),
        use_fast="hybrid",
    )
    gap = getattr(group_metrics, criterion.replace("odds", "odds_max"))
    return model.fit(group_metrics.accuracy, gap, budget)
