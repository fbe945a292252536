"""The predictors of ai.onnx.ml: linear models, support vector machines and tree ensembles.

Classifiers have three or more classes. With two, runtimes follow conventions that ONNX does not write down.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..types import FLOAT32, INT64, STRING, UINT8, is_float
from . import TAME, Draft, generator
from .ml_features import ML, distinct, numbers, rows

_COMPARISONS = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_MEMBERSHIP = len(_COMPARISONS)


def _classes(case: Draft, integer_attribute: str) -> int:
    count, dtype = case.between(3, 5), case.pick((INT64, STRING))
    case.attributes["classlabels_strings" if dtype == STRING else integer_attribute] = distinct(
        case, dtype, count
    )
    return count


def _emit_classifier(case: Draft, data: np.ndarray, **attributes: Any) -> None:
    labels, scores = case.node(data, outputs=2, **attributes)
    case.output(labels, rank=1)
    case.output(scores, rank=2)


def _scores(case: Draft, count: int) -> list[float]:
    """Numbers whose sums do not tie, since the winner of a tie is not defined."""
    return list(case.uniform((count,), -1, 1, FLOAT32).tolist())


@generator("LinearRegressor", domain=ML)
def linear_regressor(case: Draft) -> None:
    data, targets = rows(case, case.type()), case.between(1, 3)
    if targets > 1:
        case.attribute("post_transform", "SOFTMAX", "LOGISTIC")
    coefficients, intercepts = numbers(case, targets * data.shape[1]), numbers(case, targets)
    case.emit(data, targets=targets, coefficients=coefficients, intercepts=intercepts, rank=2)


@generator("LinearClassifier", domain=ML)
def linear_classifier(case: Draft) -> None:
    data, classes = rows(case, case.type("T1")), _classes(case, "classlabels_ints")
    case.attribute("post_transform", "SOFTMAX", "LOGISTIC", "NONE")
    case.emit(
        data,
        coefficients=_scores(case, classes * data.shape[1]),
        intercepts=_scores(case, classes),
        outputs=2,
    )


def _kernel(case: Draft, vectors: int, features: int) -> None:
    case.attribute("kernel_type", "RBF", "POLY", "SIGMOID")
    case.attributes["kernel_params"] = [0.125, case.pick((0.0, 1.0)), case.pick((2.0, 3.0))]
    case.attributes["support_vectors"] = _scores(case, vectors * features)


@generator("SVMRegressor", domain=ML)
def svm_regressor(case: Draft) -> None:
    data, vectors = rows(case, case.type()), case.between(1, 4)
    _kernel(case, vectors, data.shape[1])
    case.attribute("one_class", 1)
    case.emit(data, n_supports=vectors, coefficients=_scores(case, vectors), rho=_scores(case, 1), rank=2)


@generator("SVMClassifier", domain=ML)
def svm_classifier(case: Draft) -> None:
    data, classes = rows(case, case.type("T1")), _classes(case, "classlabels_ints")
    counts = [case.between(1, 2) for _ in range(classes)]
    _kernel(case, sum(counts), data.shape[1])
    coefficients = _scores(case, sum(counts) * (classes - 1))
    rho = _scores(case, classes * (classes - 1) // 2)
    _emit_classifier(case, data, vectors_per_class=counts, coefficients=coefficients, rho=rho)


@dataclass
class _Split:
    feature: int
    comparison: int
    threshold: float
    missing_is_true: int
    children: list[int]  # the true and false branches: another split's position, or ~position for a leaf


def _tree(case: Draft, features: int, comparisons: int) -> list[_Split]:
    """The splits of one tree, root first. It has one more leaf than splits."""
    splits: list[_Split] = []
    leaves = 0

    def grow(depth: int) -> int:
        nonlocal leaves
        if depth and (depth == 3 or not case.flag()):
            leaves += 1
            return ~(leaves - 1)
        threshold = case.pick((1.0, 0.0, 2.0, -1.0, 0.5, 3.0))
        split = _Split(case.below(features), case.below(comparisons), threshold, case.below(2), [])
        # NaN differs from everything, so a split that sends it the other way would be ambiguous.
        split.missing_is_true |= split.comparison == _COMPARISONS.index("BRANCH_NEQ")
        splits.append(split)
        position = len(splits) - 1
        split.children = [grow(depth + 1), grow(depth + 1)]
        return position

    with case.details():
        grow(0)
    return splits


def _examples(case: Draft, dtype: np.dtype) -> np.ndarray:
    return rows(case, dtype, (*TAME[:4], "nan") if is_float(dtype) else TAME)


class _Node(NamedTuple):
    """One entry of each `nodes_` attribute of the older ensembles. The defaults are a leaf's."""

    treeids: int
    nodeids: int
    featureids: int = 0
    modes: str = "LEAF"
    values: float = 0.0
    truenodeids: int = 0
    falsenodeids: int = 0
    missing_value_tracks_true: int = 0


@generator("TreeEnsembleRegressor", "TreeEnsembleClassifier", domain=ML)
def tree_ensemble_by_node(case: Draft) -> None:
    classifies = case.op_type.endswith("Classifier")
    data = _examples(case, case.type("T1" if classifies else "T"))
    targets = _classes(case, "classlabels_int64s") if classifies else case.between(1, 3)
    nodes: list[_Node] = []
    votes: list[tuple[int, int, int]] = []
    for tree in range(case.between(1, 4)):
        splits = _tree(case, data.shape[1], len(_COMPARISONS))
        for node, split in enumerate(splits):
            if_true, if_false = (child if child >= 0 else len(splits) + ~child for child in split.children)
            mode, missing = _COMPARISONS[split.comparison], split.missing_is_true
            nodes.append(_Node(tree, node, split.feature, mode, split.threshold, if_true, if_false, missing))
        for leaf in range(len(splits), 2 * len(splits) + 1):
            nodes.append(_Node(tree, leaf))
            votes += [(tree, leaf, target) for target in range(targets)]
    case.attributes |= {f"nodes_{name}": [getattr(node, name) for node in nodes] for name in _Node._fields}
    prefix = "class" if classifies else "target"
    for name, column in zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True):
        case.attributes[f"{prefix}_{name}"] = list(column)
    case.attributes[f"{prefix}_weights"] = _scores(case, len(votes))
    case.attribute("aggregate_function", "AVERAGE", "MIN", "MAX")
    case.attribute("base_values", _scores(case, targets))
    if targets > 1:
        case.attribute("post_transform", "SOFTMAX", "LOGISTIC")
    if not classifies:
        return case.emit(data, n_targets=targets, rank=2)
    _emit_classifier(case, data)


@generator("TreeEnsemble", domain=ML)
def tree_ensemble(case: Draft) -> None:
    dtype, targets = case.type(), case.between(1, 3)
    data = _examples(case, dtype)
    splits: list[_Split] = []
    roots, leaves = [], 0
    for _ in range(case.between(1, 4)):
        tree = _tree(case, data.shape[1], _MEMBERSHIP + 1)
        for split in tree:
            split.children = [
                child + len(splits) if child >= 0 else child - leaves for child in split.children
            ]
        roots.append(len(splits))
        splits += tree
        leaves += len(tree) + 1
    for side, name in enumerate(("true", "false")):
        children = [split.children[side] for split in splits]
        case.attributes[f"nodes_{name}nodeids"] = [child if child >= 0 else ~child for child in children]
        case.attributes[f"nodes_{name}leafs"] = [int(child < 0) for child in children]
    members = [
        value for split in splits if split.comparison == _MEMBERSHIP for value in (split.threshold, 4, np.nan)
    ]
    # The mean, least or greatest of a target's leaves is defined only if every tree reaches that target.
    if targets == 1:
        case.attribute("aggregate_function", 0, 2, 3)
    else:
        case.attribute("post_transform", 1, 2)
    case.emit(
        data,
        tree_roots=roots,
        n_targets=targets,
        nodes_featureids=[split.feature for split in splits],
        nodes_modes=np.array([split.comparison for split in splits], UINT8),
        nodes_splits=np.array([split.threshold for split in splits], dtype),
        nodes_missing_value_tracks_true=[split.missing_is_true for split in splits],
        membership_values=np.array(members, dtype) if members else None,
        leaf_targetids=case.integers((leaves,), 0, targets - 1).tolist(),
        leaf_weights=case.weights((leaves,), dtype),
    )
