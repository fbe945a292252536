"""Graph passes. `run_passes` prepares a model for placement."""

from __future__ import annotations

from collections.abc import Callable, Collection

import onnx_ir as ir

from modeleditor.internal import all_graphs

from .analysis import Analysis
from .fusions.attention import fuse_attention
from .fusions.batch_norm import fold_batch_norm
from .fusions.duplicates import merge_duplicates
from .fusions.elementwise import fuse_chains, fuse_epilogues
from .fusions.gelu import fuse_gelu
from .fusions.normalisation import fuse_layer_norm, fuse_rms_norm
from .fusions.projections import merge_projections
from .fusions.transposes import absorb_transposes, merge_transposes
from .rewriter import Rewriter

_BASIC = ("constant_folding", "identity_removal")
_FUSIONS: dict[str, Callable[[Rewriter, ir.Graph], None]] = {
    "duplicate_removal": merge_duplicates,
    "transpose_merging": merge_transposes,
    "layer_norm": fuse_layer_norm,
    "rms_norm": fuse_rms_norm,
    "gelu": fuse_gelu,
    "attention": fuse_attention,
    "batch_norm": fold_batch_norm,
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


def run_passes(rewriter: Rewriter, passes: Collection[str], *, fuse_in_bodies: bool) -> None:
    Analysis(rewriter, passes).run()
    main = rewriter.model.graph
    for graph in all_graphs(main) if fuse_in_bodies else [main]:
        for name, fuse in _FUSIONS.items():
            if name in passes:
                fuse(rewriter, graph)
