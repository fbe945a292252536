"""Kernel families: the Python half of each WGSL template, shared by many operators."""
