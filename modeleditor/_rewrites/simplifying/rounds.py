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
    walk,
)
from modeleditor._inference.engine import Inference
from modeleditor._rewrites.budget import Budget
from modeleditor._rewrites.editing import MAIN, Editor
from modeleditor._rewrites.matching import Rule
from modeleditor._rewrites.rewriter import Evaluator, detach
from modeleditor._rewrites.rules import layout, merging, neutral, normalisation, padding, products, weights
from modeleditor._rewrites.rules.duplicates import COMPARED_ELEMENTS, WeightMerger, merge_duplicates
from modeleditor._rewrites.rules.gelu import gelu
from modeleditor._rewrites.rules.shape_vectors import share_sizes
from modeleditor._rewrites.rules.transposes import transpose_merging
from modeleditor._rewrites.simplifying.analysis import Analysis
from modeleditor._rewrites.simplifying.declaring import Declarations
from modeleditor._rewrites.simplifying.form import WorkingForm
from modeleditor._rewrites.simplifying.rewriter import Simplifier

_RULES: tuple[Rule, ...] = (
    neutral.no_op_removal,
    neutral.neutral_operand,
    neutral.constant_condition,
    layout.reshape_merging,
    transpose_merging,
    layout.layout_merging,
    layout.reshape_target,
    merging.cast_like,
    merging.cast_merging,
    merging.slice_merging,
    merging.slices_to_split,
    merging.concat_merging,
    merging.kept_dimensions,
    normalisation.layer_norm,
    normalisation.rms_norm,
    gelu,
    padding.pad_folding,
    weights.batch_norm,
    weights.scale_folding,
    weights.bias_folding,
    products.gemm,
    products.gemm_between_views,
    products.gemm_transposes,
)
"""In the order in which they are tried on a node."""
_RULES_OF = {
    op_type: [rule for rule in _RULES if op_type in rule.op_types]
    for op_type in {op_type for rule in _RULES for op_type in rule.op_types}
}
SIMPLIFY_RULES = (
    *("dead_code", "constant_folding", "identity_removal", "branch_inlining", "duplicate_removal"),
    *("duplicate_weights", "size_sharing"),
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
    tensors = list(tensors_in_use(source))

    def attempt(growth: int) -> tuple[ir.Model, Counter[str]]:
        shared = Budget(tensors)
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
    model.graph.meta[MAIN] = True
    fired: Counter[str] = Counter()
    for root in root_graphs(model):
        is_function = root is not model.graph
        declarations = Declarations(root, {} if is_function else copier.values, describe)
        if is_function:
            declarations.forget_types()
        form = WorkingForm(root, is_function=is_function, ir_version=model.ir_version)
        rewriter, merger = make_rewriter(root.opset_imports), WeightMerger()
        for _ in range(_MAX_ROUNDS):
            before = rewriter.fired.total()
            declarations.reset_inputs()
            _remove_dead(rewriter, root)
            _merge_weights(rewriter, merger, root, COMPARED_ELEMENTS + 1)
            _round(rewriter, root, Inference(root.opset_imports, source.functions))
            if rewriter.fired.total() == before:
                break
        # The small ones come last, as a value with thousands of users is slow to edit around.
        _merge_weights(rewriter, merger, root, 0)
        form.close()
        declarations.write()
        fired += rewriter.fired + Counter(dead_code=form.unread)
    if "dead_code" not in rewriter.skip:
        fired += Counter(dead_code=_remove_uncalled(model))
    return model, fired


def _merge_weights(rewriter: Simplifier, merger: WeightMerger, root: ir.Graph, least: int) -> None:
    if "duplicate_weights" not in rewriter.skip:
        rewriter.fired["duplicate_weights"] += merger.merge(root, least=least)


def _round(rewriter: Simplifier, root: ir.Graph, inference: Inference) -> None:
    analysis = Analysis(rewriter, inference)
    analysis.run(root)
    _remove_dead(rewriter, root)
    for graph in all_graphs(root):
        edit = Editor(rewriter, graph, analysis.shapes)
        if "duplicate_removal" not in rewriter.skip:
            rewriter.fired["duplicate_removal"] += merge_duplicates(rewriter, graph)
        for node in list(graph):
            for rule in _RULES_OF.get(node.op_type, ()):
                if rule.name not in rewriter.skip and edit.accepts(node) and rule.apply(edit, node):
                    rewriter.fired[rule.name] += 1
                    break
        if "size_sharing" not in rewriter.skip:
            rewriter.fired["size_sharing"] += share_sizes(edit, graph)


def _remove_uncalled(model: ir.Model) -> int:
    uncalled, pending = dict(model.functions), [model.graph]
    while pending:
        for node in walk(pending.pop()):
            if (function := uncalled.pop(node.op_identifier(), None)) is not None:
                pending += (function.graph, *subgraphs(function))
    for key in uncalled:
        del model.functions[key]
    return len(uncalled)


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
