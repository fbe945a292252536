"""A small runtime with limits and faults, as a callable, as an onnx.backend and as a program."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper

OPERATORS = {
    "Abs",
    "Neg",
    "Exp",
    "Sin",
    "Cos",
    "Identity",
    "Tanh",
    "Sigmoid",
    "Add",
    "MatMul",
    "Softmax",
    "Transpose",
    "MaxPool",
}


def make_session(model, faults=""):
    import modeleditor_runtime as rt

    nodes = {node.op_type: node for node in model.graph.node}
    if missing := nodes.keys() - OPERATORS:
        raise NotImplementedError(f"no {min(missing)}")
    if "Softmax" in nodes and any(a.name == "axis" and a.i < 0 for a in nodes["Softmax"].attribute):
        raise NotImplementedError("no negative axis")
    session = rt.InferenceSession(model)

    def run(names, feeds):
        if any(x.dtype.name not in ("float32", "float64", "int32") for x in feeds.values()):
            raise NotImplementedError("no such type")
        if "empty" in faults and not all(x.size for x in feeds.values()):
            raise RuntimeError("null pointer")
        if (
            "same error" in faults
            and nodes.keys() & {"Abs", "Neg"}
            and any(x.ndim == 3 for x in feeds.values())
        ):
            raise RuntimeError(f"the planner is lost in {min(nodes)!r}")
        if "assertions" in faults and "Abs" in nodes and (rank := max(x.ndim for x in feeds.values())) > 1:
            raise RuntimeError("too many axes" if rank == 2 else "the stride is out of range")
        outputs = session.run(None, feeds)
        if "scalars" in faults and not all(x.ndim for x in feeds.values()):
            outputs = [np.zeros_like(y) for y in outputs]
        if "twins" in faults and nodes.keys() & {"Sin", "Cos"}:
            (x,) = feeds.values()
            outputs = [np.where(np.isfinite(x) & (np.abs(x) > 100), x.dtype.type(7), outputs[0])]
        with np.errstate(all="ignore"):
            if "narrow" in faults:
                outputs = [y.astype(np.float32).astype(y.dtype) if y.dtype == float else y for y in outputs]
            if "fast" in faults and nodes.keys() & {"Exp", "Sin", "Tanh", "Sigmoid"}:
                outputs = [np.asarray(y * y.dtype.type(1.0002)) for y in outputs]
            if "strides" in faults and "MaxPool" in nodes and model.opset_import[0].version >= 11:
                strides = [
                    stride for a in nodes["MaxPool"].attribute if a.name == "strides" for stride in a.ints
                ]
                if max(strides, default=1) > 1 and outputs[0].dtype == np.float32:
                    outputs[0] = outputs[0] + 1
        return outputs

    return SimpleNamespace(run=run)


def prepare(model, device="CPU", faults=""):
    session, names = make_session(model, faults), [value.name for value in model.graph.input]
    return SimpleNamespace(run=lambda inputs: session.run(None, dict(zip(names, inputs, strict=False))))


def answer(folder, may_die):
    """Neg is wrong in the last of more than two elements, and Abs dies above rank 1."""
    model, data = onnx.load(folder / "model.onnx"), folder / "test_data_set_0"
    inputs = [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(data.glob("input_*.pb"))]
    if inputs[0].dtype != np.float32:
        return (data / "unsupported.txt").write_text("only float32")
    y = np.array({"Abs": np.abs, "Neg": np.negative}[model.graph.node[0].op_type](inputs[0]))
    if model.graph.node[0].op_type == "Abs" and y.ndim > 1:
        return os.abort() if may_die else (data / "crash.txt").write_text("it aborted")
    if model.graph.node[0].op_type == "Neg" and y.size > 2:
        y.flat[-1] = 7.5
    return onnx.save_tensor(numpy_helper.from_array(np.asarray(y)), data / "actual_0.pb")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        answer(Path(argument), may_die=len(sys.argv) == 2)


def make_narrow_reader(model):
    """Sees only the low half of an int64."""
    import modeleditor_runtime as rt

    session = rt.InferenceSession(model)

    def narrowed(x):
        return np.asarray(x.astype(np.int32), x.dtype) if x.dtype == np.int64 else x

    return SimpleNamespace(
        run=lambda names, feeds: session.run(None, {k: narrowed(x) for k, x in feeds.items()})
    )


def make_careless_quantiser(model):
    """Its int8 results are one too near zero, and its uint8 ones wrap at the top."""
    import modeleditor_runtime as rt

    session = rt.InferenceSession(model)
    if not model.graph.node[0].op_type.startswith("QLinear"):
        return session

    def spoilt(y):
        return np.asarray(y - np.sign(y) if y.dtype == np.int8 else np.where(y == 255, np.uint8(9), y))

    return SimpleNamespace(run=lambda names, feeds: list(map(spoilt, session.run(None, feeds))))


def make_constant(model, value):
    return SimpleNamespace(run=lambda names, feeds: [np.float64([float(value)])])
