"""Checking nodes against their schemas, and inferring the types and shapes of their outputs."""

from modeleditor._inference.engine import Inference, infer_graph, infer_node

__all__ = ["Inference", "infer_graph", "infer_node"]
