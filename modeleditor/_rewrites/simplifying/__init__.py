"""Applies every rule to a copy of a model, until none fires."""
