"""Planners: each takes the layouts of a node's inputs and returns a function of the inputs themselves.

A planner returns None, or raises `ValueError`, for what it leaves to the NumPy kernel. Native code checks no
bounds, so a planner must accept only operands that it has checked.

A planner sees only float32 inputs unless it is declared with `mixed_types`, and never an empty one. Inputs
whose positions `unplanned` lists come as None. Half types are widened for it, unless it says `widens=False`.
"""
