"""Equivalent forms of a node, which `repair` tries on a target. Nothing here runs a model."""
