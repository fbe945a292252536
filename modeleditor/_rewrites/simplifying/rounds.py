"""Runs the analysis and the rules in turn, until nothing changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.encoding import Describer
from modeleditor._files.saving import weight_bytes
from modeleditor._graph.expansion import tensors_in_use
from modeleditor._graph.graphs import (
    TRAINING,
    Copier,
    all_graphs,
    is_used,
    release_weights,
    root_graphs,
    subgraphs,
)
from modeleditor._inference.engine import Inference
from modeleditor._rewrites.budget import Budget
from modeleditor._rewrites.matching import Matcher, Rule
from modeleditor._rewrites.rewriter import Evaluator, detach
from modeleditor._rewrites.rules.batch_norm import batch_norm
from modeleditor._rewrites.rules.duplicates import merge_duplicates
from modeleditor._rewrites.rules.gelu import gelu
from modeleditor._rewrites.rules.normalisation import layer_norm, rms_norm
from modeleditor._rewrites.rules.transposes import transpose_merging
from modeleditor._rewrites.simplifying.analysis import Analysis
from modeleditor._rewrites.simplifying.declaring import Declarations
from modeleditor._rewrites.simplifying.form import WorkingForm
from modeleditor._rewrites.simplifying.rewriter import Simplifier

_RULES: tuple[Rule, ...] = (transpose_merging, batch_norm, layer_norm, rms_norm, gelu)
_RULES_OF = {
    op_type: [rule for rule in _RULES if op_type in rule.op_types]
    for op_type in {op_type for rule in _RULES for op_type in rule.op_types}
}
SIMPLIFY_RULES = (
    *("dead_code", "constant_folding", "identity_removal", "branch_inlining", "duplicate_removal"),
    *(rule.name for rule in _RULES),
)

_MAX_ROUNDS = 32  # each carries a change through the whole graph, and exports need about four
# The bytes that one rewrite may add: freely, and once the total has proved too large.
_GROWTH, _LEAST_GROWTH = 1 << 20, 256
_TOTAL_GROWTH, _TOTAL_GROWTH_SHARE = 2 << 20, 0.1


def simplify(
    source: ir.Model, describe: Describer, evaluator: Evaluator, skip: Collection[str]
) -> tuple[ir.Model, Counter[str]]:
    """A simplified copy, and how often each rule fired. `describe` tells what the source declares."""
    if unknown := sorted(set(skip).difference(SIMPLIFY_RULES)):
        raise ModelError(f"There is no rule {unknown[0]!r}; there are: {', '.join(SIMPLIFY_RULES)}")
    if source.meta.get(TRAINING):
        raise ModelError("A model with training_info cannot be simplified: training may read any value")
    budget = list(tensors_in_use(source))

    def attempt(growth: int) -> tuple[ir.Model, Counter[str]]:
        shared = Budget(budget)
        return _simplify(source, describe, lambda opsets: Simplifier(opsets, shared, evaluator, skip, growth))

    model, fired = attempt(_GROWTH)
    if weight_bytes(model) <= _TOTAL_GROWTH + (1 + _TOTAL_GROWTH_SHARE) * weight_bytes(source):
        return model, fired
    # All or nothing, as an allowance that ran out would be there again for a second simplification.
    release_weights(model)
    return attempt(_LEAST_GROWTH)


def _simplify(
    source: ir.Model, describe: Describer, make_rewriter: Callable[[dict[str, int]], Simplifier]
) -> tuple[ir.Model, Counter[str]]:
    copier = Copier()
    model = copier.model(source)
    fired: Counter[str] = Counter()
    for root in root_graphs(model):
        is_function = root is not model.graph
        declarations = Declarations(root, {} if is_function else copier.values, describe)
        form = WorkingForm(root, is_function=is_function, ir_version=model.ir_version)
        rewriter = make_rewriter(root.opset_imports)
        for _ in range(_MAX_ROUNDS):
            before = rewriter.fired.total()
            declarations.reset_inputs()
            _round(rewriter, root, Inference(root.opset_imports, source.functions))
            if rewriter.fired.total() == before:
                break
        form.close()
        declarations.write()
        fired += rewriter.fired
    return model, fired


def _round(rewriter: Simplifier, root: ir.Graph, inference: Inference) -> None:
    _remove_dead(rewriter, root)
    Analysis(rewriter, inference).run(root)
    _remove_dead(rewriter, root)
    for graph in all_graphs(root):
        if "duplicate_removal" not in rewriter.skip:
            rewriter.fired["duplicate_removal"] += merge_duplicates(rewriter, graph)
        match = Matcher(rewriter, graph)
        for node in list(graph):
            for rule in _RULES_OF.get(node.op_type, ()):
                if rule.name not in rewriter.skip and match.accepts(node) and rule.apply(match, node):
                    rewriter.fired[rule.name] += 1
                    break


def _remove_dead(rewriter: Simplifier, graph: ir.Graph) -> None:
    if "dead_code" in rewriter.skip:
        return
    for node in reversed(graph):
        if any(map(is_used, node.outputs)):
            for body in subgraphs(node):
                _remove_dead(rewriter, body)
        else:
            detach(node)
            graph.remove(node)
            rewriter.fired["dead_code"] += 1
