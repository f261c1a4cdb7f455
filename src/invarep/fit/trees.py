"""LightGBM: its defaults here, and its fitted trees as a `Forest` that needs NumPy alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from invarep._errors import InputError
from invarep._typing import Array
from invarep.kernel.arrays import slices
from invarep.models.scorers import WORD, Forest, TreeBlock

DEFAULTS = {
    "n_estimators": 500,
    "early_stopping_round": 15,
    "reg_lambda": 5.0,  # without it the trees diverge on a small class or group
    "subsample": 0.7,  # without it the surest rows share every leaf, and tie
    "subsample_freq": 1,
    "deterministic": True,
    "force_row_wise": True,
    "n_jobs": 0,  # as many threads as OpenMP is allowed
    "verbose": -1,
}

EARLY_STOPPING = (
    "early_stopping_round",
    "early_stopping_rounds",
    "early_stopping",
    "n_iter_no_change",
)

FOR_THE_TARGET = (
    *("objective", "objective_type", "app", "application", "loss", "num_class", "num_classes"),
    *("metric", "metrics", "metric_types", "is_unbalance", "unbalance", "unbalanced_sets"),
    *("pos_bagging_fraction", "neg_bagging_fraction", "monotone_constraint", "mc"),
)
"""LightGBM's parameters, with their synonyms, that may suit the classes and not the groups."""

BLOCK_LEAVES = 5_000

Node: TypeAlias = Mapping[str, Any]
"""As in `Booster.dump_model`."""


def lightgbm_classifier(parameters: Mapping[str, Any] = DEFAULTS) -> Any:
    try:
        from lightgbm import LGBMClassifier
    except ImportError as error:
        raise InputError(
            'Trees need LightGBM. Run pip install ".[trees]" in your clone of invarep.'
        ) from error
    return LGBMClassifier(**parameters)


def makes_forests(estimator: Any) -> bool:
    """Whether this is LightGBM's classifier, with plain splits and a number in each leaf."""
    kind = type(estimator)
    if (kind.__module__, kind.__name__) != ("lightgbm.sklearn", "LGBMClassifier"):
        return False
    unusual = ("linear_tree", "linear_trees", "zero_as_missing")
    return not any(map(estimator.get_params().get, unusual))


def raw_scores(booster: Any, x: Array) -> Array:
    """What a `Forest` gives on the training rows, without the work of building it."""
    return booster.predict(x, raw_score=True).reshape(len(x), -1)


def forest_of(booster: Any, blanks: Array) -> Forest:
    """`blanks` are the values that a blank is read as, in the columns that had none in training."""
    model = booster.dump_model()
    trees, n_outputs = model["tree_info"], model["num_tree_per_iteration"]
    size = max(BLOCK_LEAVES // max(WORD, *(tree["num_leaves"] for tree in trees)), 1)

    def blocks(output: int) -> tuple[TreeBlock, ...]:
        roots = [tree["tree_structure"] for tree in trees[output::n_outputs]]
        return tuple(_tree_block(roots[some], blanks) for some in slices(len(roots), size))

    return Forest(tuple(map(blocks, range(n_outputs))))


def _tree_block(roots: list[Node], blanks: Array) -> TreeBlock:
    values: list[float] = []
    splits = defaultdict(list)  # by column
    for root in roots:
        for node, leaves in _splits(root, values):
            splits[node["split_feature"]].append((node, leaves))
        values += [0] * (-len(values) % WORD)

    edges, masks = [np.empty(0)], [np.empty((0, len(values) // WORD), np.uint32)]
    for column, own in splits.items():
        ends = np.concatenate([_thresholds(node) for node, _ in own])
        below_levels = ends - 1 if own[0][0]["decision_type"] == "==" else ()
        edges.append(np.append(np.unique([*ends, *below_levels, np.inf]), np.nan))
        is_open = np.ones((len(edges[-1]), len(values)), bool)
        for node, (first, middle, last) in own:
            left = _goes_left(node, edges[-1], float(blanks[column]))
            is_open[~left, first:middle] = is_open[left, middle:last] = False
        masks.append(np.packbits(is_open, axis=1, bitorder="little").view("<u4"))
    padded = np.pad(np.array(values, float).reshape(-1, WORD), [(0, 0), (0, 1)])
    starts = np.cumsum(list(map(len, edges)))
    return TreeBlock(
        np.array(list(splits), int), starts, np.concatenate(edges), np.vstack(masks), padded
    )


def _splits(node: Node, values: list[float]) -> Iterator[tuple[Node, tuple[int, int, int]]]:
    """Append the leaves' values in order, and yield each split with the bounds of its two sides."""
    if "leaf_value" in node:
        values.append(node["leaf_value"])
        return
    first = len(values)
    yield from _splits(node["left_child"], values)
    middle = len(values)
    yield from _splits(node["right_child"], values)
    yield node, (first, middle, len(values))


def _thresholds(split: Node) -> Array:
    """One number, or the levels of a category that go left."""
    return np.array(str(split["threshold"]).split("||"), float)


def _goes_left(split: Node, values: Array, blank: float) -> Array:
    if split["decision_type"] == "==":
        return np.isin(values, _thresholds(split))
    if_missing = (
        split["default_left"] if split["missing_type"] == "NaN" else blank <= split["threshold"]
    )
    return np.where(np.isnan(values), if_missing, values <= split["threshold"])
