"""The module paths from which programs import the rest of onnxruntime's names."""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state
