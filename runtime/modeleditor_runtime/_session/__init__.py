"""onnxruntime's interface: sessions, values and bindings."""
