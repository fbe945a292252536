"""Kernels over pixels whose channels lie side by side. A matrix is a line of such pixels."""
