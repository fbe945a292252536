"""A case as a folder in the layout of ONNX's backend tests, and what a program leaves beside its inputs.

Reproducers copy these functions, so they use only onnx, NumPy and the standard library.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx


def write_value(path: Any, value: Any, declared: Any) -> None:
    kind, helper = declared.type.WhichOneof("value"), onnx.numpy_helper
    writers: dict[str, Any] = {"sequence_type": helper.from_list, "optional_type": helper.from_optional}
    write = (writers | {"map_type": helper.from_dict}).get(kind, helper.from_array)

    def typed(item: Any, of: Any) -> Any:
        """A map's values are Python's, which would all be written in 64 bits."""
        if isinstance(item, dict):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(of.map_type.value_type.tensor_type.elem_type)
            return {key: np.array(number, dtype) for key, number in item.items()}
        return (
            [typed(inner, of.sequence_type.elem_type) for inner in item] if isinstance(item, list) else item
        )

    path.write_bytes(write(typed(value, declared.type), declared.name).SerializeToString())


def read_value(path: Any, declared: Any) -> Any:
    kind, helper = declared.type.WhichOneof("value"), onnx.numpy_helper
    forms: dict[str, Any] = {
        "sequence_type": (onnx.SequenceProto, helper.to_list),
        "optional_type": (onnx.OptionalProto, helper.to_optional),
        "map_type": (onnx.MapProto, helper.to_dict),
    }
    form, read = forms.get(kind, (onnx.TensorProto, helper.to_array))

    def require_inline(message: Any) -> None:
        if isinstance(message, onnx.TensorProto) and message.data_location:
            raise ValueError("it refers to another file")
        for field, inner in message.ListFields():
            for item in (inner if field.is_repeated else [inner]) if field.message_type else ():
                require_inline(item)

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key.decode() if isinstance(key, bytes) else key: x.item() for key, x in item.items()}
        return list(map(plain, item)) if isinstance(item, list) else item

    try:
        require_inline(message := form.FromString(path.read_bytes()))
        return plain(read(message))
    except Exception as error:
        raise ValueError(f"{path.name} is not a valid {form.__name__}: {error}") from None


def fed_inputs(model: Any) -> list[Any]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in defaults]


def write_case(folder: Any, model: Any, feeds: dict[str, Any]) -> None:
    """Runners count only the inputs without a default, so one that is fed loses its default."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in feeds]:
        model.graph.initializer.remove(tensor)
    (folder / "test_data_set_0").mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for number, declared in enumerate(fed_inputs(model)):
        write_value(folder / "test_data_set_0" / f"input_{number}.pb", feeds[declared.name], declared)


def read_answer(folder: Any, model: Any, stem: str = "actual") -> list[Any]:
    """Raises `NotImplementedError`, `ChildProcessError`, `TimeoutError` or `RuntimeError` for a note."""
    notes = {"unsupported": NotImplementedError, "crash": ChildProcessError, "timeout": TimeoutError}
    data = folder / "test_data_set_0"
    for name, error in (notes | {"error": RuntimeError}).items():
        for note in (data / f"{name}.txt", folder / f"{name}.txt"):
            if note.is_file():
                raise error(note.read_text("utf-8-sig", "replace").strip()[:4000] or "no reason was given")
    paths = [data / f"{stem}_{number}.pb" for number in range(len(model.graph.output))]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"the program wrote no {missing[0]}")
    return list(map(read_value, paths, model.graph.output))
