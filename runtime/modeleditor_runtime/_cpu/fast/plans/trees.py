"""Tree ensembles that add their votes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._operators.kernels import ML
from ...._operators.numpy.ml_trees import OUTCOMES, Ensemble, Forest
from ...._operators.operands import Array, ceil_div
from ..emit import DOUBLE, FLOAT
from ..layout import Layout
from ..native import trees as native
from ..site import Plan, Site, planner

_MANY_BRANCHES = 1000  # NumPy then takes so long for one sample that the compiler soon pays
_WALK_WORK = 64
_MOST_SAMPLES = 256  # of a task, which stay in the cache while the trees go by


def _tables(forest: Forest, targets: int) -> tuple[Array, ...] | None:
    """None if a walk could leave the tables, or never end."""
    branches, leaves = np.flatnonzero(forest.modes >= 0), len(forest.leaf_targets)
    places = np.concatenate([forest.roots, forest.children[branches].ravel()])
    if (
        not -leaves <= places.min() <= places.max() < len(forest.modes)
        or (forest.modes[places[places >= 0]] < 0).any()
    ):
        return None
    # With one way into each branch, counting the roots, there is none into a cycle.
    if np.bincount(places[places >= 0], minlength=1).max() > 1 or forest.modes.max() >= len(OUTCOMES):
        return None
    if not -1 <= forest.leaf_targets.min() <= forest.leaf_targets.max() < targets:
        return None
    numbers = np.where(places < 0, len(branches) + ~places, np.searchsorted(branches, places))
    nodes = np.zeros(len(branches) + leaves, native.NODE)
    nodes["children"], own = np.arange(len(nodes))[:, None], nodes[: len(branches)]
    own["children"] = numbers[len(forest.roots) :].reshape(-1, 2)
    own["threshold"], own["feature"] = forest.thresholds[branches], forest.features[branches]
    own["outcomes"] = OUTCOMES[forest.modes[branches]] @ [1, 2, 4] + 8 * forest.missing_is_true[branches]
    seats = np.ascontiguousarray(forest.leaf_targets % (targets + 1), np.int32)
    return (
        numbers[: len(forest.roots)].astype(np.int32),
        nodes,
        seats,
        np.ascontiguousarray(forest.leaf_weights),
    )


@planner("TreeEnsemble", domain=ML, mixed_types=True, widens=False)
@planner("TreeEnsembleClassifier", domain=ML, mixed_types=True, widens=False)
@planner("TreeEnsembleRegressor", domain=ML, mixed_types=True, widens=False)
def plan_ensemble(site: Site, x: Layout, **attributes: Any) -> Plan | None:
    assert isinstance(site.definition, Ensemble)
    forest, targets, aggregate, finish = site.definition
    kind, trees = {"f": FLOAT, "d": DOUBLE}.get(x.dtype.char), len(forest.roots)
    if not kind or x.ndim != 2 or aggregate not in ("SUM", "AVERAGE") or forest.members.size or not trees:
        return None
    samples, work = x.shape[0], x.shape[0] * trees * _WALK_WORK
    if len(forest.modes) < _MANY_BRANCHES and not site.is_worthwhile(work):
        return None
    is_branch = forest.modes >= 0
    features = forest.features[is_branch]
    if (
        not 0 <= features.min(initial=0) <= features.max(initial=0) < x.shape[1]
        or np.isnan(forest.thresholds[is_branch]).any()
    ):
        return None
    if (tables := site.derived("tables", lambda: _tables(forest, targets))) is None:
        return None
    block = min(ceil_div(samples, min(site.task_count(work), site.threads)), _MOST_SAMPLES)
    parameters = native.Walks(
        samples, block, x.dense().shape[1], trees, len(features), tables[2].shape[1], targets + 1
    )
    launch = site.job(site.kernel(native.vote, kind), ceil_div(samples, block), parameters, work)

    def run(x: Array) -> Any:
        launch(scores := np.empty((samples, targets + 1)), x, *tables)
        return finish(scores[:, :-1] / trees if aggregate == "AVERAGE" else scores[:, :-1], x.dtype)

    return run
