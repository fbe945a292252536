"""Runs a stretch of nodes as one native call, once it has come again with the same layouts."""
