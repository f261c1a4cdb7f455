"""From the moments of raw label columns to the centred, scaled features phi_y and phi_s.

The pass over the data records, for every cell (a group, or a group within a class), the columns
1[cell] * (1, psi), where psi are the features of any continuous part. Which cells count, and
their shares, are known only afterwards. Each criterion is then a linear map of those columns.
"""

from collections.abc import Sequence

import numpy as np

from invarep._typing import Array
from invarep.core.moments import Moments


def contrast(labels: Moments, conditions: Sequence[Array]) -> Array:
    """Return K such that Cov(anything, raw) @ K is Cov(anything, phi | condition), side by side.

    A condition is an array of column numbers with one row for each of its cells, the cell's
    indicator first. Its features are 1[condition] (phi - E[phi | condition]) / P(condition).
    They are scaled so that the conditional variances add up to 1.
    """
    squares = np.diag(labels.scatter) / labels.weight + labels.mean**2
    blocks, variance = [np.zeros((len(labels.mean), 0))], 0.0
    for cells in conditions:
        columns, indicators = cells.ravel(), cells[:, 0]
        share = labels.mean[indicators].sum()
        means = labels.mean[columns] / share
        block = np.zeros((len(labels.mean), len(columns)))
        block[columns, np.arange(len(columns))] = 1
        block[indicators] -= means
        blocks.append(block / share)
        variance += squares[columns].sum() / share - means @ means
    return np.hstack(blocks) / np.sqrt(variance if variance > 0 else np.inf)
