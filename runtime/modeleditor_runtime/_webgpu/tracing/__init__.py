"""What an operator works with while its dispatches are traced."""

from ..._interface.node import Node
from ..._operators.operands import ceil_div
from .builder import Builder
from .registry import operator
from .tensors import Host, Packed, Shape, Tensor, View

__all__ = ["Builder", "Host", "Node", "Packed", "Shape", "Tensor", "View", "ceil_div", "operator"]
