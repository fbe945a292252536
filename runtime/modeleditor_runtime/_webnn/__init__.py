"""The WebNN provider: lowers partitions to MLGraphBuilder calls, and runs them in a browser."""
