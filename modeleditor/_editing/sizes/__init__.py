"""Finding out whether a model still works when an input has another size.

The graph is tried on shapes alone, at the old size and at others, and the trials are compared node by node.
"""
