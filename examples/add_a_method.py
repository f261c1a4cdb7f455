"""Put a new method beside the paper's curves on the 16-class data.

    python examples/add_a_method.py [--tiny] [--out FILE]

The method is the simplest there is: add noise to the features. Replace `embed` with your own.
"""

import argparse
from pathlib import Path

import numpy as np

from invarep.paper import evaluate, load_splits, plot


def embed(splits, noise):
    """Return z for the training, validation and test rows. Fit on `splits.train` only."""
    rng = np.random.default_rng(splits.seed)
    return [rows.X + noise * rng.standard_normal(rows.X.shape) for rows in splits]


def main():
    parser = argparse.ArgumentParser(description="Plot a new method beside the paper's curves.")
    parser.add_argument("--tiny", action="store_true", help="one seed and two epochs, as a check")
    parser.add_argument("--out", type=Path, default=Path("add_a_method.png"))
    options = parser.parse_args()
    seeds, epochs = (1, 2) if options.tiny else (5, None)

    points = []
    for seed in range(seeds):
        splits = load_splits("synthetic-classes", seed)
        embeddings = {noise: embed(splits, noise) for noise in (0.0, 0.1, 0.3, 0.6, 1.0)}
        for point in evaluate(embeddings, splits, name="Added noise", epochs=epochs):
            points.append(point)
            print(
                f"seed {seed}, noise {point.setting}: "
                f"accuracy {point.accuracy:.3f} at KCC {point.kcc:.3f}"
            )

    plot(extra=points).savefig(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
