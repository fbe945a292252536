"""The results format of conformance runs and model checks, and the reports made from it."""

from ._format import Check, CheckedNode, Coverage, Finding, Results, Run, Tally, Verdict
from ._merging import merge_results
from ._previews import Comparison, Graph, Node, Tensor
from ._site import render_report
from ._storage import ResultsError, read_results, write_results

__all__ = [
    "Check",
    "CheckedNode",
    "Comparison",
    "Coverage",
    "Finding",
    "Graph",
    "Node",
    "Results",
    "ResultsError",
    "Run",
    "Tally",
    "Tensor",
    "Verdict",
    "merge_results",
    "read_results",
    "render_report",
    "write_results",
]
