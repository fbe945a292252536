"""The session's own graph, and who takes each node."""
