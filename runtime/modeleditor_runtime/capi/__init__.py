"""The module paths from which programs import onnxruntime's exceptions."""
