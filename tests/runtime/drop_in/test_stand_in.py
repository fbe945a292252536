import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import linear

WITHOUT_ONNXRUNTIME = """
import importlib.metadata, importlib.util, sys
sys.path[:] = [sys.argv[2] if entry == sys.argv[1] else entry for entry in sys.path]
assert importlib.util.find_spec("onnxruntime") is None
import modeleditor_runtime as rt
rt.stand_in_for_onnxruntime()
rt.stand_in_for_onnxruntime()
import numpy as np, onnxruntime as ort, onnxruntime.backend.backend
from onnxruntime.capi._pybind_state import NotFound, OrtValue
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.quantization")
assert importlib.metadata.version("onnxruntime") == ort.__version__ == ort.get_version_string()
assert [d.name for d in importlib.metadata.distributions()].count("onnxruntime") == 1
assert not list(importlib.metadata.distributions(name="onnxruntime-gpu"))
session = ort.InferenceSession("m.onnx")
assert TypeHelper.get_io_numpy_type_map(session) == dict.fromkeys("xyz", np.float32)
print(ort.backend.run(session, np.ones((1, 4), np.float32))["y"].sum())
"""

WITH_ITS_TOOLS = """
import sys, numpy as np, onnx
if sys.argv[1] == "ours":
    import modeleditor_runtime as rt
    rt.stand_in_for_onnxruntime()
import onnxruntime as ort
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.onnx_model_utils import optimize_model
from onnxruntime.transformers.float16 import convert_float_to_float16
from pathlib import Path

feeds = {"x": np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)}

class Reader(CalibrationDataReader):
    left = [feeds]
    def get_next(self):
        return self.left.pop() if self.left else None

quantize_dynamic("m.onnx", "0.onnx")
quantize_static("m.onnx", "1.onnx", Reader())
quantizer = MatMulNBitsQuantizer(onnx.load("m.onnx"), block_size=16)
quantizer.process()
quantizer.model.save_model_to_file("2.onnx")
optimize_model(Path("m.onnx"), Path("3.onnx"))
onnx.save(convert_float_to_float16(onnx.load("m.onnx"), keep_io_types=True), "4.onnx")
assert hasattr(ort.InferenceSession, "placement") == (sys.argv[1] == "ours")
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
assert Fail.__module__.startswith("modeleditor") == (sys.argv[1] == "ours")
for index in range(5):
    Path(f"{index}.onnx").rename(f"{sys.argv[1]}{index}.onnx")
"""


def test_without_onnxruntime_installed(tmp_path):
    packages, others = Path(np.__file__).parents[1], tmp_path / "packages"
    others.mkdir()
    for entry in packages.iterdir():
        if not entry.name.startswith("onnxruntime"):
            (others / entry.name).symlink_to(entry)
    linear().save(tmp_path / "m.onnx")
    command = [sys.executable, "-c", WITHOUT_ONNXRUNTIME, packages, others]
    assert float(subprocess.check_output(command, cwd=tmp_path)) == 32 * 33 / 2


def test_onnxruntimes_tools_write_the_same_models(tmp_path):
    ort, random = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    linear(random.standard_normal((32, 8), np.float32)).save(tmp_path / "m.onnx")
    for side in ("ours", "theirs"):
        subprocess.run([sys.executable, "-c", WITH_ITS_TOOLS, side], cwd=tmp_path, check=True)
    feeds = {"x": random.uniform(-1, 1, (2, 32)).astype(np.float32)}
    for index in range(5):
        ours, theirs = (ort.InferenceSession(tmp_path / f"{side}{index}.onnx") for side in ("ours", "theirs"))
        np.testing.assert_allclose(ours.run(None, feeds), theirs.run(None, feeds), rtol=1e-5, atol=1e-6)
