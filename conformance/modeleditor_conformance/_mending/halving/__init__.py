"""Chooses which nodes of a model compute in a narrow float type, and which need a wide one."""
