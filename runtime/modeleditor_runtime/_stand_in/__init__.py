"""Lets programs written for onnxruntime run on this runtime, unmodified."""
