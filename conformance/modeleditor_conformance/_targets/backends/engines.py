"""How OpenVINO, tract, OpenCV and a program of the user's load and run a model.

Reproducers copy these functions, so they use only onnx, NumPy and the runtime. Each gives a function from
feeds to outputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from ..._cases.folders import fed_inputs, read_answer, read_value, write_case, write_value


def require_plain_tensors(model: Any, runtime: str) -> None:
    for value in (*model.graph.input, *model.graph.output):
        if not value.type.HasField("tensor_type"):
            raise NotImplementedError(f"{runtime}'s Python API passes only tensors")
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
            raise NotImplementedError(f"{runtime}'s Python API passes no tensor of {dtype}")


def import_openvino() -> Any:
    import sys

    # Importing the model converter sends a telemetry event. OpenVINO does without both packages.
    for name in ("openvino_telemetry", "openvino.tools.ovc"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    import openvino

    return openvino


def load_in_openvino(model: Any, folder: Any, device: str = "CPU", **properties: str) -> Any:
    require_plain_tensors(model, "OpenVINO")
    core = vars(load_in_openvino).get("core") or import_openvino().Core()
    vars(load_in_openvino)["core"] = core
    # By default some processors compute in bfloat16, and quantise activations and caches.
    pinned = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), device, pinned | properties)
    request = compiled.create_infer_request()
    defaults = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in defaults]

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not defaults.isdisjoint(feeds):
            raise NotImplementedError("OpenVINO takes an input's default for a constant")
        # It drops the inputs that nothing reads, and renames one that is also an output.
        by_name = {port: name for port in compiled.inputs for name in port.names if name in feeds}
        ports = by_name if len(compiled.inputs) < len(names) else dict(enumerate(names))
        return list(request.infer({port: feeds[name] for port, name in ports.items()}).to_tuple())

    return run


def load_in_tract(model: Any, folder: Any) -> Any:
    import tract

    require_plain_tensors(model, "tract")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    loaded = tract.onnx().load(folder / "model.onnx")
    names = [loaded.input_name(position) for position in range(loaded.input_count())]
    runnable = loaded.into_model().into_runnable()

    def to_numpy(tensor: Any) -> Any:
        try:
            return tensor.to_numpy()
        except (
            tract.TractError
        ):  # int64 that may be a size has a type of its own, which Python cannot ask for
            return tensor.convert_to(tract.DatumType.I64).to_numpy()

    def run(feeds: dict[str, Any]) -> list[Any]:
        if set(feeds) - set(names):
            raise NotImplementedError("tract takes an input's default for a constant")
        tensors = runnable.run([feeds[name] for name in names])
        return list(map(to_numpy, tensors))

    return run


def load_in_opencv(model: Any, folder: Any) -> Any:
    import cv2

    require_plain_tensors(model, "OpenCV")
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)  # and not one that computes in float16

    def run(feeds: dict[str, Any]) -> list[Any]:
        if any(tensor.name in feeds for tensor in model.graph.initializer):
            raise NotImplementedError("OpenCV takes an input's default for a constant")
        for name, array in feeds.items():
            # Otherwise the last of three axes would become an image's channels.
            net.setInput(cv2.Mat(array.copy(), wrap_channels=False), name)
        return list(net.forward([value.name for value in model.graph.output]))

    return run


def run_program(model: Any, folder: Any, command: list[str]) -> Any:
    import pathlib
    import subprocess
    import tempfile

    def run(feeds: dict[str, Any]) -> list[Any]:
        case = pathlib.Path(tempfile.mkdtemp(dir=folder))
        write_case(case, model, feeds)
        # A file, since a pipe would stay open for as long as any process that the program has started.
        with tempfile.TemporaryFile() as log:
            status = subprocess.call([*command, str(case)], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            log.seek(max(0, log.tell() - 1500))
            printed = log.read().decode(errors="replace").strip()
        # A signal, as Python or a shell reports it; a panic in Rust; or an exception of Windows.
        if status < 0 or 128 < status <= 160 or status == 101 or status >= 0xC0000000:
            raise ChildProcessError(f"the program died with status {status}\n{printed}")
        if status and not any(case.rglob("*.txt")):
            raise RuntimeError(printed or f"the program ended with status {status}")
        return read_answer(case, model, "output" if any(case.glob("*/output_0.pb")) else "actual")

    return run


NEEDS: dict[Any, list[Any]] = {
    load_in_openvino: [require_plain_tensors, import_openvino],
    load_in_tract: [require_plain_tensors],
    load_in_opencv: [require_plain_tensors],
    run_program: [write_value, read_value, fed_inputs, write_case, read_answer],
}
