"""onnxruntime's operators that are defined once, as formulas of standard operators."""
