"""The paper's experiments, as a yardstick for other methods.

`invarep reproduce` runs them. `load_splits`, `evaluate` and `plot` give another method's
embeddings the same rows, heads and measures. Only `evaluate` needs PyTorch.
"""

from invarep.paper.evaluation import error_bound, evaluate
from invarep.paper.figures import plot
from invarep.paper.points import Point
from invarep.paper.protocol import Rows, Splits, load_splits

__all__ = ["Point", "Rows", "Splits", "error_bound", "evaluate", "load_splits", "plot"]
