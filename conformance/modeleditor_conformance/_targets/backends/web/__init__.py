"""onnxruntime-web in headless Chromium as a target."""

from .backend import WebBackend

__all__ = ["WebBackend"]
