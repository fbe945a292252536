"""Graphs that a simplifier rewrites, and near misses where the rewrite would change the result."""
