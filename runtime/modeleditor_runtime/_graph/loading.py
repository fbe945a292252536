"""Reads a session's model and applies the options that change it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from modeleditor import Model, ModelError, ModelFileError
from modeleditor.internal import (
    Watch,
    guard_of,
    named_tensors,
    read_ir,
    shared_tensor,
    snapshot,
    weight_label,
)

from .._errors import InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from .._options import SessionOptions

ModelSource = str | os.PathLike[str] | bytes | Model | onnx.ModelProto


def load_model(source: ModelSource, options: SessionOptions) -> ir.Model:
    """A model of the session's own, which shares only buffers with the source."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Model | onnx.ModelProto):
        raise TypeError(f"a model is a path, bytes, a Model or a ModelProto, not {type(source).__name__}")
    try:
        if isinstance(source, Model):
            model = snapshot(source)
        else:
            folder = options._config.get("session.model_external_initializers_file_folder_path")
            model = read_ir(source, base_dir=folder, mounts=options._mounts, replacements=options._external)
    except FileNotFoundError as error:
        raise NoSuchFile(str(error)) from None
    except ModelFileError as error:
        raise InvalidProtobuf(str(error)) from None
    except ModelError as error:
        raise InvalidGraph(str(error)) from None
    _check_opset(model)
    if not model.graph.outputs:
        raise InvalidGraph("the model has no outputs")
    shared = {name: array for name, array in options._shared.items() if name in model.graph.initializers}
    replace_initializers(model, options._external | shared)
    _override_dimensions(model, options)
    return model


def source_path(source: ModelSource) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def replace_initializers(model: ir.Model, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        value = model.graph.initializers.get(name)
        if value is None or value.const_value is None:
            raise InvalidArgument(f"the model has no initializer {name!r}")
        old, new = value.const_value, shared_tensor(array, name)
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            raise InvalidArgument(
                f"initializer {name!r} is {old.dtype}{old.shape}, and cannot take {new.dtype}{new.shape}"
            )
        value.const_value = new


def watch_weights(model: ir.Model) -> Watch:
    guarded = ((guard_of(tensor), name, tensor) for name, tensor in named_tensors(model))
    return Watch({guard: weight_label(tensor, name) for guard, name, tensor in guarded if guard is not None})


def _check_opset(model: ir.Model) -> None:
    version, newest = model.opset_imports.get("", 0), onnx.defs.onnx_opset_version()
    if version > newest:
        raise InvalidGraph(f"the model uses opset {version}, and the newest known is {newest}")


def _override_dimensions(model: ir.Model, options: SessionOptions) -> None:
    if not (options._dimensions or options._denotations):
        return
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is None:
            continue
        value.shape = shape = value.shape.copy()
        for axis, dim in enumerate(shape):
            denoted = options._denotations.get((shape.get_denotation(axis) or "").lower())
            size = denoted if isinstance(dim, int) else options._dimensions.get(dim.value or "", denoted)
            if size is None:
                continue
            if isinstance(dim, int) and 0 <= dim != size:
                raise InvalidArgument(
                    f"axis {axis} of {value.name!r} is fixed at {dim}, and cannot be overridden to {size}"
                )
            shape[axis] = size
