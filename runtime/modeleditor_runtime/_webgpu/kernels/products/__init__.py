"""The kernels that are matrix products."""
