"""Compiled float32 kernels. `native` writes their LLVM IR, and `plans` chooses and sizes them for a node."""
