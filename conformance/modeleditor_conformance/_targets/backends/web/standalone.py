"""The functions that a browser finding's script copies. They rely on nothing of this package."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx


def start_browser(version: str, bundle: str, flags: list[str]) -> Any:
    """A page with onnxruntime-web loaded as `ort`. Set ORT_WEB_DIST to try your own build."""
    import atexit
    import http.server
    import os
    import pathlib
    import shutil
    import threading

    from playwright.sync_api import sync_playwright

    dist = os.environ.get("ORT_WEB_DIST", "node_modules/onnxruntime-web/dist")
    if not pathlib.Path(dist, bundle).is_file():
        print(f"First run, in this folder: npm install --prefix . onnxruntime-web@{version}")
        raise SystemExit(2)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), lambda *a: Handler(*a, directory=dist))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    names = [os.environ.get("MODELEDITOR_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    chromium = next(filter(None, map(shutil.which, names)), playwright.chromium.executable_path)
    page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
    page.on("console", lambda message: None if "favicon" in message.location["url"] else print(message.text))
    page.goto(f"http://127.0.0.1:{server.server_port}/")
    code = """async (bundle) => {
        // A shader that does not compile throws nothing, so the device itself is listened to.
        const request = globalThis.GPUAdapter?.prototype.requestDevice;
        if (request) GPUAdapter.prototype.requestDevice = async function (descriptor) {
            globalThis.device = await request.call(this, descriptor);
            device.addEventListener("uncapturederror", (e) => (globalThis.gpuError ??= e.error.message));
            return device;
        };
        globalThis.ort = await import(`./${bundle}`);
    }"""
    page.evaluate(code, bundle)
    return page


def with_sizes_of(model: Any, feeds: dict[str, Any]) -> Any:
    """A copy whose inputs have the shapes of the feeds, as `freeDimensionOverrides` would give."""
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    for value in fixed.graph.input:
        if value.name in feeds:
            kind = onnx.helper.make_tensor_type_proto(
                value.type.tensor_type.elem_type, feeds[value.name].shape
            )
            value.type.CopyFrom(kind)
    return fixed


def open_in_browser(page: Any, model: Any, options: dict[str, Any], weights: bytes = b"") -> Any:
    code = """([model, options, weights]) => {
        globalThis.fromHex = (hex) => Uint8Array.from(hex.match(/../g) ?? [], (byte) => parseInt(byte, 16));
        if (weights) options.externalData = [{ path: "weights.bin", data: fromHex(weights) }];
        return ort.InferenceSession.create(fromHex(model), options);
    }"""
    return page.evaluate_handle(code, [model.SerializeToString().hex(), options, weights.hex()])


def run_in_browser(session: Any, feeds: dict[str, Any]) -> list[Any]:
    code = """async (session, inputs) => {
        const feeds = inputs.map(([name, type, dims, data]) => {
            if (type === "object") return [name, new ort.Tensor("string", data, dims)];
            const TypedArray = type === "float16" ? Uint16Array : new ort.Tensor(type, []).data.constructor;
            return [name, new ort.Tensor(type, new TypedArray(fromHex(data).buffer), dims)];
        });
        const outputs = await session.run(Object.fromEntries(feeds));
        await globalThis.device?.queue.onSubmittedWorkDone();
        if (globalThis.gpuError) throw new Error(gpuError);
        const toHex = ({ buffer, byteOffset, byteLength }) => Array.from(
            new Uint8Array(buffer, byteOffset, byteLength), (byte) => byte.toString(16).padStart(2, "0"));
        return session.outputNames.map((name) => outputs[name])
            .map(({ type, dims, data }) => [type, dims, type === "string" ? data : toHex(data).join("")]);
    }"""
    inputs = []
    for name, array in feeds.items():
        raw = onnx.numpy_helper.from_array(array).raw_data
        data = array.ravel().tolist() if array.dtype == object else raw.hex()
        inputs.append([name, array.dtype.name, list(array.shape), data])
    outputs = []
    for kind, dims, data in session.evaluate(code, inputs):
        if kind == "string":
            outputs.append(np.array(data, object).reshape(dims))
        else:
            element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
            tensor = onnx.TensorProto(data_type=element_type, dims=dims, raw_data=bytes.fromhex(data))
            outputs.append(onnx.numpy_helper.to_array(tensor))
    return outputs
