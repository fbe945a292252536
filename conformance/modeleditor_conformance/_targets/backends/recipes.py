"""Steps that both the backends and the reproducer scripts use.

A script holds a copy of each function that it needs, so none may rely on more than `np` and `onnx`,
or on another function here without saying so in `NEEDS`. A preparing step takes the model (a ModelProto
or a path), the session options and a folder, and returns the model and options for the next step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx


def take_out_weights(model: Any, names: list[str]) -> tuple[Any, bytes]:
    """A copy of the model that looks for these weights in "weights.bin", and that file's contents."""
    model, data = onnx.load_from_string(model.SerializeToString()), b""
    for tensor in model.graph.initializer:
        if tensor.name in names:
            data += bytes(-len(data) % 16)
            onnx.external_data_helper.set_external_data(
                tensor, "weights.bin", len(data), len(tensor.raw_data)
            )
            data += tensor.raw_data
            tensor.ClearField("raw_data")
    return model, data


def weights_in_file(model: Any, options: Any, folder: Any, names: list[str]) -> tuple[Any, Any]:
    model, data = take_out_weights(model, names)
    (folder / "weights.bin").write_bytes(data)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return str(folder / "model.onnx"), options


def weights_mounted(model: Any, options: Any, folder: Any, names: list[str]) -> tuple[Any, Any]:
    model, data = take_out_weights(model, names)
    vars(weights_mounted)["alive"] = buffer = np.frombuffer(data, np.uint8).copy()
    options.add_external_initializers_from_files_in_memory(["weights.bin"], [buffer], [len(data)])
    return model, options


def weights_in_ort_values(model: Any, options: Any, folder: Any, names: list[str]) -> tuple[Any, Any]:
    import onnxruntime

    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name in names}
    arrays = {name: array for name, array in arrays.items() if array.dtype.type.__module__ == "numpy"}
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
    vars(weights_in_ort_values)["alive"] = values
    options.add_external_initializers(list(arrays), values)
    return take_out_weights(model, list(arrays))[0], options


def weights_in_arrays(model: Any, options: Any, folder: Any, by_reference: bool) -> tuple[Any, Any]:
    import modeleditor

    edited = modeleditor.load(model)
    for tensor in model.graph.initializer:
        edited.set_initializer(tensor.name, onnx.numpy_helper.to_array(tensor).copy())
    vars(weights_in_arrays)["alive"] = edited
    return edited.to_proto(by_reference=True) if by_reference else edited, options


def saved_by_editor(model: Any, options: Any, folder: Any) -> tuple[Any, Any]:
    import modeleditor

    edited = model if isinstance(model, modeleditor.Model) else modeleditor.load(model)
    edited.save(folder / "saved.onnx")
    return str(folder / "saved.onnx"), options


def saved_by_onnxruntime(model: Any, options: Any, folder: Any) -> tuple[Any, Any]:
    import onnxruntime

    options.optimized_model_filepath = str(folder / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    options.optimized_model_filepath = ""
    return str(folder / "saved.onnx"), options


def compiled_to_context(
    model: Any, options: Any, folder: Any, providers: Any, embed: bool, forced: list[str]
) -> tuple[Any, Any]:
    import modeleditor_runtime

    path = folder / "compiled_ctx.onnx"
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(path))
    options.add_session_config_entry("ep.context_embed_mode", str(int(embed)))
    modeleditor_runtime.InferenceSession(model, options, providers).close()
    options.add_session_config_entry("ep.context_enable", "0")
    if not path.exists():
        return model, options
    # Of the nodes forced to the CPU, some have been folded away.
    remaining = {node.name for node in onnx.load(path, load_external_data=False).graph.node}
    options.add_session_config_entry("session.force_cpu_nodes", "\n".join(remaining.intersection(forced)))
    return str(path), options


def run_until_replayed(session: Any, feeds: Any) -> list[Any]:
    """The CPU provider records its launches once the same shapes have come a few times."""
    for _ in range(5):
        outputs = session.run(None, feeds)
    return list(outputs)


def run_on_device(session: Any, feeds: dict[str, Any], device: str) -> list[Any]:
    """Run with every tensor in the device's memory, reusing the buffers of the last run where they fit."""
    import modeleditor_runtime

    binding, tensors = vars(session).setdefault("bound", (session.io_binding(), {}))
    for name, array in feeds.items():
        if name in tensors and tuple(tensors[name].shape()) == array.shape:
            tensors[name].update_inplace(array)
        else:
            tensors[name] = modeleditor_runtime.OrtValue.ortvalue_from_numpy(array, device, session=session)
            binding.bind_ortvalue_input(name, tensors[name])
    for output in session.get_outputs():
        binding.bind_output(output.name, device)
    session.run_with_iobinding(binding)
    for name, array in feeds.items():
        if tensors[name].numpy().tobytes() != array.tobytes():
            raise AssertionError(f"the run changed its input {name!r} on the device")
    return list(binding.copy_outputs_to_cpu())


def to_ort_value(array: Any) -> Any:
    """onnxruntime takes the types that NumPy lacks only as packed bytes."""
    import ctypes

    import onnxruntime

    tensor = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if array.size:
        ctypes.memmove(
            value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes())
        )
    return value


def run_with_packed_types(session: Any, feeds: dict[str, Any]) -> list[Any]:
    import ctypes

    if not all(isinstance(array, np.ndarray) and array.dtype != object for array in feeds.values()):
        raise NotImplementedError("onnxruntime's Python API cannot pass these types together")
    arrays = []
    for value in session.run_with_ort_values(None, {name: to_ort_value(a) for name, a in feeds.items()}):
        if not value.has_value() or not value.is_tensor():
            raise NotImplementedError("onnxruntime's Python API cannot return this type")
        if value.element_type() == onnx.TensorProto.STRING:
            arrays.append(value.numpy())
            continue
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if all(value.shape()) else b""
        tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
        arrays.append(onnx.numpy_helper.to_array(tensor))
    return arrays


NEEDS: dict[Callable[..., Any], list[Callable[..., Any]]] = {
    weights_in_file: [take_out_weights],
    weights_mounted: [take_out_weights],
    weights_in_ort_values: [take_out_weights],
    run_with_packed_types: [to_ort_value],
}
