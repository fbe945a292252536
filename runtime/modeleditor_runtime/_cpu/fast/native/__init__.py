"""Each module writes the LLVM IR of one family of kernels, and says which parameters they read."""
