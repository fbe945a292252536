"""The results format of conformance runs and model checks, and the reports made from it."""

from ._results.format import Check, CheckedNode, Coverage, Finding, Results, Run, Sighting, Tally, Verdict
from ._results.graphs import Graph, Node
from ._results.merging import merge_results
from ._results.previews import Comparison, Tensor
from ._results.storage import ResultsError, read_results, write_results
from ._site.site import render_report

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
    "Sighting",
    "Tally",
    "Tensor",
    "Verdict",
    "merge_results",
    "read_results",
    "render_report",
    "write_results",
]
