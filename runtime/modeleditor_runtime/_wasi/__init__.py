"""The wasi-nn host. `graphs` has what the interface means, and `components` and `modules` its forms."""
