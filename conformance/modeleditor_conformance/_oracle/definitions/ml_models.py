"""The predictors of ai.onnx.ml: linear models, support vector machines and tree ensembles."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .activations import sigmoid
from .ml_features import ML
from .normalization import softmax
from .registry import Array, NotDefined, define

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal, "BRANCH_LT": np.less, "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater, "BRANCH_EQ": np.equal, "BRANCH_NEQ": np.not_equal,
}  # fmt: skip
_MEMBER = len(_COMPARISONS)


def _examples(x: Array) -> Array:
    return np.atleast_2d(x).astype(np.float64)


def _transformed(scores: Array, transform: str) -> Array:
    if transform == "NONE":
        return scores
    if transform not in ("SOFTMAX", "LOGISTIC") or scores.shape[1] == 1:
        raise NotDefined(f"nothing says what {transform} does to these scores")
    return softmax(scores, 1) if transform == "SOFTMAX" else sigmoid(scores)


def _labels(strings: Sequence[str], integers: Sequence[int]) -> Array:
    if len(strings or integers) < 3:
        raise NotDefined("two classes follow conventions that ONNX does not write down")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


@define(ML + "LinearRegressor")
def linear_regressor(
    x: Array, *, coefficients: Any, intercepts: Any = 0.0, targets: int = 1, post_transform: str = "NONE"
) -> Array:
    return _transformed(_examples(x) @ np.reshape(coefficients, (targets, -1)).T + intercepts, post_transform)


@define(ML + "LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Any,
    intercepts: Any = 0.0,
    classlabels_strings: Any = (),
    classlabels_ints: Any = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    labels = _labels(classlabels_strings, classlabels_ints)
    scores = linear_regressor(x, coefficients=coefficients, intercepts=intercepts, targets=len(labels))
    return labels[scores.argmax(1)], _transformed(scores, post_transform)


def _similarities(
    x: Array, *, support_vectors: Any = (), kernel_type: str = "LINEAR", kernel_params: Any = (0, 0, 0)
) -> Array:
    """[example, support vector], by LIBSVM's kernels."""
    if not support_vectors:
        raise NotDefined("there are no support vectors")
    x, (gamma, constant, degree) = _examples(x), kernel_params
    vectors = np.reshape(support_vectors, (-1, x.shape[1]))
    if kernel_type == "RBF":
        return np.exp(-gamma * np.stack([np.square(x - vector).sum(1) for vector in vectors], 1))
    products = x @ vectors.T
    if kernel_type == "POLY":
        return (gamma * products + constant) ** degree
    return np.tanh(gamma * products + constant) if kernel_type == "SIGMOID" else products


@define(ML + "SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Any,
    rho: Any,
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Array:
    features = _similarities(x, **kernel) if n_supports else _examples(x)
    scores = features @ np.array(coefficients)[:, None] + rho
    return _transformed(np.where(scores > 0, 1.0, -1.0) if one_class else scores, post_transform)


@define(ML + "SVMClassifier")
def svm_classifier(
    x: Array,
    *,
    coefficients: Any,
    rho: Any,
    vectors_per_class: Any,
    classlabels_strings: Any = (),
    classlabels_ints: Any = (),
    post_transform: str = "NONE",
    prob_a: Any = (),
    prob_b: Any = (),
    **kernel: Any,
) -> tuple[Array, Array]:
    """Each pair of classes has a score and a vote, as in LIBSVM."""
    if prob_a:
        raise NotDefined("nothing says how probabilities are estimated")
    labels, similar = _labels(classlabels_strings, classlabels_ints), _similarities(x, **kernel)
    weights = np.reshape(coefficients, (len(labels) - 1, -1))
    owner = np.repeat(np.arange(len(labels)), vectors_per_class)
    scores, votes = np.zeros((len(similar), len(rho))), np.zeros((len(similar), len(labels)))
    for pair, (i, j) in enumerate(itertools.combinations(range(len(labels)), 2)):
        scores[:, pair] = similar @ (weights[j - 1] * (owner == i) + weights[i] * (owner == j)) + rho[pair]
        votes[np.arange(len(votes)), np.where(scores[:, pair] > 0, i, j)] += 1
    return labels[votes.argmax(1)], _transformed(scores, post_transform)


@dataclass(frozen=True)
class _Forest:
    """The arrays have an entry for each split. A child below zero is the leaf `~child`."""

    roots: Array
    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: dict[int, Array]

    def leaves(self, x: Array) -> Array:
        """[example, tree]."""
        at = np.tile(self.roots, (len(x), 1))
        for _ in range(len(self.modes) + 1):
            rows, trees = np.nonzero(at >= 0)
            if not rows.size:
                return ~at
            splits = at[rows, trees]
            values, holds = x[rows, self.features[splits]], np.zeros(len(splits), bool)
            for mode, compare in enumerate(_COMPARISONS.values()):
                holds |= (self.modes[splits] == mode) & compare(values, self.thresholds[splits])
            for split, members in self.members.items():
                holds |= (splits == split) & np.isin(values, members)
            holds = np.where(np.isnan(values), self.missing_is_true[splits], holds)
            at[rows, trees] = np.where(holds, self.if_true[splits], self.if_false[splits])
        raise ValueError("a tree has a cycle")


def _aggregated(leaves: Array, voters: Any, targets: Any, weights: Any, count: int, function: str) -> Array:
    """Leaf `voters[i]` gives `weights[i]` to `targets[i]`. A target that gets nothing has 0."""
    combine: Any
    combine, nothing = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(
        function, (np.add, 0.0)
    )
    table = np.full((max(leaves.max(initial=0), np.max(voters)) + 1, count), nothing)
    combine.at(table, (np.array(voters), np.array(targets)), weights)
    scores = functools.reduce(combine, (table[tree] for tree in leaves.T))
    return np.where(scores == nothing, 0.0, scores) / (leaves.shape[1] if function == "AVERAGE" else 1)


@define(ML + "TreeEnsemble")
def tree_ensemble(x: Array, *, aggregate_function: int = 1, post_transform: int = 0, **tables: Any) -> Array:
    modes, listed = tables["nodes_modes"], np.asarray(tables.get("membership_values", ()), np.float64)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))
    if_true, if_false = (
        np.where(
            tables[f"nodes_{side}leafs"],
            ~np.array(tables[f"nodes_{side}nodeids"]),
            tables[f"nodes_{side}nodeids"],
        )
        for side in ("true", "false")
    )
    forest = _Forest(
        np.array(tables["tree_roots"]),
        np.array(tables["nodes_featureids"]),
        modes,
        tables["nodes_splits"].astype(np.float64),
        np.array(tables.get("nodes_missing_value_tracks_true", [0] * len(modes)), bool),
        if_true,
        if_false,
        dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False)),
    )
    targets, weights = tables["leaf_targetids"], tables["leaf_weights"].astype(np.float64)
    leaves, function = forest.leaves(_examples(x)), _AGGREGATES[aggregate_function]
    scores = _aggregated(leaves, range(len(targets)), targets, weights, tables["n_targets"], function)
    return _transformed(scores, _TRANSFORMS[post_transform])


def _scores_by_node(x: Array, prefix: str, count: int, function: str, attributes: dict[str, Any]) -> Array:
    """For the older ensembles, whose nodes and leaves are named by a tree's and a node's id."""
    tables = {name.removesuffix("_as_tensor"): table for name, table in attributes.items()}
    trees, modes = tables["nodes_treeids"], tables["nodes_modes"]
    names = zip(trees, tables["nodes_nodeids"], modes, strict=True)
    place = {(tree, node): ~i if mode == "LEAF" else i for i, (tree, node, mode) in enumerate(names)}
    if_true, if_false = (
        np.array([place.get(child, 0) for child in zip(trees, tables[f"nodes_{side}nodeids"], strict=True)])
        for side in ("true", "false")
    )
    is_split = np.array(modes) != "LEAF"
    codes = {name: code for code, name in enumerate(_COMPARISONS)}
    forest = _Forest(
        np.setdiff1d(list(place.values()), [if_true[is_split], if_false[is_split]]),
        np.array(tables["nodes_featureids"]),
        np.array([codes.get(mode, -1) for mode in modes]),
        np.array(tables["nodes_values"], np.float64),
        np.array(tables.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool),
        if_true,
        if_false,
        {},
    )
    voters = [
        ~place[leaf] for leaf in zip(tables[f"{prefix}_treeids"], tables[f"{prefix}_nodeids"], strict=True)
    ]
    votes = voters, tables[f"{prefix}_ids"], tables[f"{prefix}_weights"]
    return _aggregated(forest.leaves(_examples(x)), *votes, count, function) + tables.get("base_values", 0.0)


@define(ML + "TreeEnsembleRegressor")
def tree_regressor(
    x: Array, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **tables: Any
) -> Array:
    return _transformed(_scores_by_node(x, "target", n_targets, aggregate_function, tables), post_transform)


@define(ML + "TreeEnsembleClassifier")
def tree_classifier(
    x: Array,
    *,
    classlabels_strings: Any = (),
    classlabels_int64s: Any = (),
    post_transform: str = "NONE",
    **tables: Any,
) -> tuple[Array, Array]:
    labels = _labels(classlabels_strings, classlabels_int64s)
    scores = _scores_by_node(x, "class", len(labels), "SUM", tables)
    return labels[scores.argmax(1)], _transformed(scores, post_transform)
