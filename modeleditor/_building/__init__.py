"""Checked, undoable additions to a model."""
