"""Checks a user's own model on some targets, and names the first node that is wrong."""

from typing import Any

from .cli import command

__all__ = ["command"]


def __getattr__(name: str) -> Any:
    # Listing the commands must not load NumPy and ONNX.
    if name == "check":
        from .checking import check

        return check
    raise AttributeError(name)
