"""Rewrites that keep a model's results: those that sessions share, and the simplifier."""
