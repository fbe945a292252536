"""The CPU provider: NumPy kernels that define each operator, and compiled ones for the costly few."""
