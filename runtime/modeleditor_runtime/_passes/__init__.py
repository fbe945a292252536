"""Graph passes. `run_passes` prepares a model for placement."""

from __future__ import annotations

from collections.abc import Callable, Collection

import onnx_ir as ir

from modeleditor.internal import (
    all_graphs,
    conv_batch_norm,
    gelu,
    layer_norm,
    merge_duplicates,
    rms_norm,
    transpose_merging,
)

from .analysis import Analysis
from .fusions.attention import fuse_attention
from .fusions.elementwise import fuse_chains, fuse_epilogues
from .fusions.integers import fold_remaining_weights, fuse_integers
from .fusions.padding import absorb_pads
from .fusions.projections import merge_projections
from .fusions.transposes import absorb_transposes
from .rewriter import SessionRewriter

_BASIC = ("constant_folding", "identity_removal")
_FUSIONS: dict[str, Callable[[SessionRewriter, ir.Graph], object]] = {
    "duplicate_removal": merge_duplicates,
    "transpose_merging": transpose_merging.sweep,
    "layer_norm": layer_norm.sweep,
    "rms_norm": rms_norm.sweep,
    "gelu": gelu.sweep,
    "attention": fuse_attention,
    "integer_kernels": fuse_integers,
    "pad_absorption": absorb_pads,
    "batch_norm": conv_batch_norm.sweep,
    "parallel_projections": merge_projections,
    "transpose_absorption": absorb_transposes,
    "epilogue": fuse_epilogues,
    "elementwise_chain": fuse_chains,
}
"""In running order: the particular patterns come before the general ones, which would break them up."""

NAMES = (*_BASIC, *_FUSIONS)


def passes_at(level: int) -> tuple[str, ...]:
    """The passes of a `GraphOptimizationLevel`."""
    return ((), _BASIC, NAMES)[min(level, 2)]


def run_passes(rewriter: SessionRewriter, passes: Collection[str], *, fuse_in_bodies: bool) -> None:
    rewriter.defers_weights = (
        "integer_kernels" in passes and rewriter.providers.preferred is rewriter.providers.host
    )
    Analysis(rewriter, passes).run()
    main = rewriter.model.graph
    for graph in all_graphs(main) if fuse_in_bodies else [main]:
        for name, fuse in _FUSIONS.items():
            if name in passes:
                fuse(rewriter, graph)
    fold_remaining_weights(rewriter)
