"""What the sibling packages use beyond the public names. It promises users nothing."""

from ._graph.lowering import array_of, lower_node, numpy_type
from ._interface.settings import declared_options
from ._operators import kernels
