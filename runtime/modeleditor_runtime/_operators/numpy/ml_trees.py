"""Tree ensembles. All samples descend all trees together, one level at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import ML, narrow, operator
from ..operands import Array, Ints, choose, require_one_of
from .ml_features import Strings
from .ml_models import TRANSFORMS, class_labels, samples, transformed

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_MEMBER = _MODES.index("BRANCH_MEMBER")
# For each mode, whether a feature below, at and above the threshold takes the true branch.
OUTCOMES = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_VOTES_AT_ONCE = 1 << 20
_SEATS, _SEATS_PER_VOTE = 1 << 24, 64  # every node gets as many seats as the leaf with most votes


@dataclass(frozen=True)
class Forest:
    """A place that is not negative is a branch, and place `~i` is leaf `i`."""

    roots: Array
    features: Array
    thresholds: Array
    modes: Array
    missing_is_true: Array
    children: Array  # [branch, false or true]
    members: Array  # complex: a branch's number, and a value in its set
    leaf_targets: Array  # [leaf, vote]; -1 where a leaf has fewer votes
    leaf_weights: Array

    def leaves(self, x: Array) -> Array:
        places = np.tile(self.roots, len(x))
        walking = np.flatnonzero(places >= 0)
        for _ in range(len(self.features) + 1):
            if not walking.size:
                return ~places.reshape(len(x), len(self.roots))
            branches = places[walking]
            values, thresholds = (
                x[walking // len(self.roots), self.features[branches]],
                self.thresholds[branches],
            )
            taken = OUTCOMES[self.modes[branches], 1 - (values < thresholds) + (values > thresholds)]
            if self.members.size:
                taken |= np.isin(_pairs(branches, values), self.members)
            taken = np.where(np.isnan(values), self.missing_is_true[branches], taken)
            places[walking] = self.children[branches, taken.astype(np.intp)]
            walking = walking[places[walking] >= 0]
        raise ValueError("a tree has a cycle")

    def scores(self, x: Array, targets: int, aggregate: str) -> Array:
        x = samples(x)
        if self.leaf_targets.max(initial=-1) >= targets:
            raise IndexError(f"a leaf votes for target {self.leaf_targets.max()} of {targets}")
        combine, start = {"MIN": (np.fmin, np.nan), "MAX": (np.fmax, np.nan)}.get(aggregate, (np.add, 0.0))
        # The extra column takes the votes that are only padding.
        y = np.full((len(x), targets + 1), start)
        count = max(_VOTES_AT_ONCE // max(len(self.roots) * self.leaf_targets.shape[1], 1), 1)
        for first in range(0, len(x), count):
            leaves = self.leaves(x[first : first + count])
            rows = first + np.arange(len(leaves))[:, None, None]
            combine.at(y, (rows, self.leaf_targets[leaves]), self.leaf_weights[leaves])
        y = y[:, :-1] if combine is np.add else np.where(np.isnan(y), 0, y)[:, :-1]
        return y / len(self.roots) if aggregate == "AVERAGE" else y


class Ensemble(NamedTuple):
    """A node's kernel. `finish` makes its outputs from the scores and the input's type."""

    forest: Forest
    targets: int
    aggregate: str
    finish: Callable[[Array, np.dtype[Any]], Any]

    def __call__(self, x: Array) -> Any:
        return self.finish(self.forest.scores(x, self.targets, self.aggregate), x.dtype)


def _pairs(branches: Array, values: Array) -> Array:
    return np.stack([branches, values], -1, dtype=np.float64).view(np.complex128)[:, 0]


def _numbers(values: Any, length: int | None = None, dtype: type = np.int64) -> Array:
    array: Array = np.asarray(values, dtype).ravel()
    if length is not None and len(array) != length:
        raise ValueError(f"a list in the attributes has {len(array)} entries, where the others have {length}")
    return array


@operator("TreeEnsemble", domain=ML, prepared=True)
def tree_ensemble(
    *, leaf_targetids: Ints, leaf_weights: Array, nodes_falseleafs: Ints, nodes_falsenodeids: Ints,
    nodes_featureids: Ints, nodes_modes: Array, nodes_splits: Array, nodes_trueleafs: Ints,
    nodes_truenodeids: Ints, tree_roots: Ints, aggregate_function: int = 1,
    membership_values: Array | None = None, n_targets: int | None = None, nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (), post_transform: int = 0,
) -> Ensemble:  # fmt: skip
    aggregate = choose("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    transform = choose("post_transform", post_transform, dict(enumerate(TRANSFORMS.values())))
    count, modes = len(nodes_featureids), _numbers(nodes_modes, len(nodes_featureids))
    places = np.stack([_numbers(nodes_falsenodeids, count), _numbers(nodes_truenodeids, count)], 1)
    is_leaf = np.stack([_numbers(nodes_falseleafs, count), _numbers(nodes_trueleafs, count)], 1)
    # NaN ends each branch's set.
    listed = _numbers(() if membership_values is None else membership_values, dtype=np.float64)
    ends = np.isnan(listed)
    forest = Forest(
        roots=_numbers(tree_roots),
        features=_numbers(nodes_featureids),
        thresholds=_numbers(nodes_splits, count, np.float64),
        modes=modes,
        missing_is_true=_numbers(nodes_missing_value_tracks_true or [0] * count, count, bool),
        children=np.where(is_leaf, ~places, places),
        members=_pairs(np.flatnonzero(modes == _MEMBER)[ends.cumsum()[~ends]], listed[~ends]),
        leaf_targets=_numbers(leaf_targetids)[:, None],
        leaf_weights=_numbers(leaf_weights, len(leaf_targetids), np.float64)[:, None],
    )
    targets = max(leaf_targetids) + 1 if n_targets is None else n_targets
    return Ensemble(forest, targets, aggregate, lambda scores, dtype: narrow(transform(scores), dtype))


def _floats(attributes: dict[str, Any], name: str) -> Array:
    return _numbers(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), dtype=np.float64)


def _listed_forest(attributes: dict[str, Any], votes: str) -> Forest:
    """From the older form, in which nodes are named by tree and number, and leaves are nodes too."""

    def column(name: str, length: int | None = None) -> Array:
        return _numbers(attributes.get(name, ()), length)

    trees, names = column("nodes_treeids").tolist(), attributes.get("nodes_modes", ())
    count = len(trees)
    row_of = {
        key: row for row, key in enumerate(zip(trees, column("nodes_nodeids", count).tolist(), strict=True))
    }

    def rows(trees: Ints, numbers: Array, ignored: Array | None = None) -> Array:
        found = _numbers([row_of.get(key, -1) for key in zip(trees, numbers.tolist(), strict=True)])
        missing = (found < 0) if ignored is None else (found < 0) & ~ignored
        if missing.any():
            raise ValueError(f"tree {trees[int(missing.argmax())]} has no node {numbers[missing.argmax()]}")
        return found

    codes = {"LEAF": -1} | {name: code for code, name in enumerate(_MODES[:_MEMBER])}
    modes = _numbers([choose("a node's mode", name, codes) for name in names], count)
    places = np.where(modes < 0, ~np.arange(count), np.arange(count))
    children = np.stack(
        [rows(trees, column(f"nodes_{way}nodeids", count), modes < 0) for way in ("false", "true")], 1
    )
    voters = rows(column(f"{votes}_treeids").tolist(), column(f"{votes}_nodeids"))
    order = np.argsort(voters, kind="stable")
    seats = np.empty_like(voters)
    seats[order] = np.arange(len(voters)) - np.searchsorted(voters[order], voters[order])
    most = int(seats.max(initial=0)) + 1
    if count * most > _SEATS + _SEATS_PER_VOTE * len(voters):
        raise ValueError(f"one leaf has {most:,} votes, too many beside {count:,} nodes that have few")
    targets = np.full((count, most), -1)
    weights = np.zeros(targets.shape)
    targets[voters, seats] = column(f"{votes}_ids", len(voters))
    weights[voters, seats] = _numbers(_floats(attributes, f"{votes}_weights"), len(voters), np.float64)
    missing_is_true = _numbers(attributes.get("nodes_missing_value_tracks_true") or [0] * count, count, bool)
    return Forest(
        roots=np.delete(places, children[modes >= 0].ravel()),
        features=column("nodes_featureids", count),
        thresholds=_numbers(_floats(attributes, "nodes_values"), count, np.float64),
        modes=modes,
        # NaN differs from every threshold.
        missing_is_true=missing_is_true | (modes == _MODES.index("BRANCH_NEQ")),
        children=places[children],
        members=np.empty(0, np.complex128),
        leaf_targets=targets,
        leaf_weights=weights,
    )


@operator("TreeEnsembleRegressor", domain=ML, prepared=True)
def tree_regressor(
    *, aggregate_function: str = "SUM", n_targets: int = 1, post_transform: str = "NONE", **tables: Any
) -> Ensemble:
    require_one_of("aggregate_function", aggregate_function, *_AGGREGATES)
    forest, base = _listed_forest(tables, "target"), _floats(tables, "base_values")

    def finish(scores: Array, _: object) -> Array:
        return transformed(scores + base if base.size else scores, post_transform)

    return Ensemble(forest, n_targets, aggregate_function, finish)


@operator("TreeEnsembleClassifier", domain=ML, prepared=True)
def tree_classifier(
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
    **tables: Any,
) -> Ensemble:
    labels, forest = class_labels(classlabels_int64s, classlabels_strings), _listed_forest(tables, "class")
    base, voted = _floats(tables, "base_values"), set(tables.get("class_ids", ()))
    # Converters store only the second class's score of a binary model: a probability or a margin.
    is_binary = len(labels) == 2 and len(voted) == 1
    is_probability = post_transform in ("NONE", "PROBIT") and (forest.leaf_weights >= 0).all()

    def classify(scores: Array, _: object) -> tuple[Array, Array]:
        if is_binary:
            second = scores.sum(1, keepdims=True) + base[-1:].sum()
            scores = np.hstack([1 - second if is_probability else -second, second])
        elif base.size:
            scores = scores + base
        return labels[scores.argmax(1)], transformed(scores, post_transform)

    return Ensemble(forest, len(labels), "SUM", classify)
