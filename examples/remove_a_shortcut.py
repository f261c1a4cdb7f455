"""Keep a classifier from leaning on a shortcut, beside reweighting alone.

    python examples/remove_a_shortcut.py

The task is to tell low digits from high ones. In training, 95% of the high ones are turned on their
side and 5% of the low ones. Afterwards the turn says nothing. Weights make turn and class
independent, so that a parity budget on the turn costs the class nothing. The figures are means
over three draws of the data.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from invarep import FairClassifier

digits = load_digits()
high, images = digits.target >= 5, digits.images / 16


def trial(seed):
    """Yield each model's accuracy in the four groups of class and turn."""
    rng = np.random.default_rng(seed)
    train, chance = rng.random(len(high)) < 2 / 3, rng.random(len(high))
    turned = np.where(train, high ^ (chance < 0.05), chance < 0.5)
    X = np.where(turned[:, None, None], np.rot90(images, axes=(1, 2)), images).reshape(-1, 64)

    cells = 2 * high + turned
    weights = train.sum() / 4 / np.bincount(cells[train])[cells[train]]
    for model in (
        SVC().fit(X[train], high[train]),
        SVC().fit(X[train], high[train], sample_weight=weights),
        FairClassifier(kernel="gaussian").fit(
            X[train], high[train], sensitive_features=turned[train], sample_weight=weights
        ),
    ):
        right = model.predict(X) == high
        yield [right[~train & (cells == cell)].mean() for cell in range(4)]


accuracies = np.array([list(trial(seed)) for seed in range(3)]).swapaxes(0, 1)
for name, own in zip(("plain", "reweighted", "budgeted"), accuracies, strict=True):
    print(f"{name:10} accuracy {own.mean():.3f}   worst group {own.min(axis=1).mean():.3f}")
