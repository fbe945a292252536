"""Fusions, one pattern to a file."""
