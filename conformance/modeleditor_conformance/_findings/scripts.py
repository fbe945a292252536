"""Writes the standalone script that shows a finding to the target's maintainers."""

from __future__ import annotations

import inspect
import io
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from .._cases.case_files import READABLE_ELEMENTS, model_text, plain_numbers
from .._cases.variants import is_float, is_native, tensors_of
from .._targets import Target
from .._targets.backends.recipes import NEEDS
from .examining import Examination

_WIDTH = 100


def compare(name: str, actual: Any, expected: Any, bound: Any, dtype: Any) -> None:
    if not isinstance(expected, np.ndarray):
        assert type(actual) is type(expected), f"{name} is {actual!r}, not {expected!r}"
        assert len(actual or ()) == len(expected or ()), f"{name} has {len(actual)} items"
        for key in expected if isinstance(expected, dict) else range(len(expected or ())):
            compare(f"{name}[{key}]", np.asarray(actual[key]), np.asarray(expected[key]), bound[key], dtype)
        return
    actual = np.asarray(actual, object if dtype is object else None)
    assert dtype is None or actual.dtype == dtype, f"{name} is {actual.dtype}, not {np.dtype(dtype)}"
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}"
    right = (actual == expected) | np.isinf(bound)
    if dtype is not object:
        got, want = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            right = right | (np.isnan(got) & np.isnan(want)) | ((bound > 0) & (abs(got - want) <= bound))
    wrong = [tuple(index) for index in np.argwhere(~right).tolist()]
    shown = [f"{name}{list(i)} is {actual.item(i)!r}, not {expected.item(i)!r}" for i in wrong[:5]]
    assert not wrong, f"{len(wrong)} of {actual.size} elements are wrong: {'; '.join(shown)}"


class ScriptWriter:
    """Small values go into the script. Big ones go into `files`, which belong beside it."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._big: dict[str, np.ndarray] = {}

    def write(self, target: Target, failure: Examination, expected: list[tuple[Any, Any, Any]] | None) -> str:
        """`expected` holds, for each output, its value in its type, its exact value and its bound."""
        trial, script, earlier_script = target.script(failure.trial)
        helpers = [*script.helpers, *(earlier_script.helpers if trial.earlier else ())]
        body = []
        if trial.earlier:
            body.append("alive = []")
        for index, (model, feeds) in enumerate(trial.earlier):
            body += [
                f"model = {self._model(model, f'earlier_{index}.onnx')}",
                *earlier_script.opening,
                earlier_script.run.format(feeds=self._feeds(feeds)),
                "alive.append(session)",
                "",
            ]
        body.append(f"model = {self._model(trial.model, 'script_model.onnx')}")
        if trial.variation.storage in ("memory", "external", "mounted"):
            body += [
                "for tensor in model.graph.initializer:",
                "    array = onnx.numpy_helper.to_array(tensor)",
                "    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))",
            ]
        body += [f"feeds = {self._feeds(trial.feeds)}", "", *script.opening]
        if trial.warmup_feeds is not None:
            body += [
                f"other_feeds = {self._feeds(trial.warmup_feeds)}",
                script.run.format(feeds="other_feeds"),
            ]
        body += self._run_and_check(failure, script.run, trial.warmup_feeds is not None)
        count = len(trial.model.graph.output)
        body.append(f'assert len(outputs) == {count}, f"there are {{len(outputs)}} outputs"')
        if failure.judgement and expected:
            helpers.append(compare)
            body += self._comparisons(trial.model, expected)
        body.append('print("The fault did not show.")')
        return self._assemble(target, failure, script.imports, script.setup, helpers, "\n".join(body))

    def _run_and_check(self, failure: Examination, run: str, warmup: bool) -> list[str]:
        lines = [f"outputs = {run.format(feeds='feeds')}"]
        if failure.symptom == "input-changed":
            check = 'assert pickle.dumps(feeds) == before, "the run changed its inputs"'
            return ["before = pickle.dumps(feeds)", *lines, check]
        if failure.symptom == "output-changed":
            lines.append("before = pickle.dumps(outputs)")
            lines.append(run.format(feeds="other_feeds" if warmup else "feeds"))
            lines.append('assert pickle.dumps(outputs) == before, "a later run changed the outputs"')
        return lines

    def _comparisons(self, model: ModelProto, expected: list[tuple[Any, Any, Any]]) -> list[str]:
        lines = []
        for index, (output, (value, exact, bound)) in enumerate(
            zip(model.graph.output, expected, strict=True)
        ):
            arrays = tensors_of(value)
            dtype = _dtype(arrays[0].dtype) if arrays else "None"
            lines += [
                f"expected = {self._value(exact)}",
                f"bound = {self._value(bound)}  # how far rounding may take each element",
                f"compare({output.name!r}, outputs[{index}], expected, bound, {dtype})",
            ]
        return lines

    def _assemble(
        self,
        target: Target,
        failure: Examination,
        imports: list[str],
        setup: list[str],
        helpers: list[Callable[..., Any]],
        body: str,
    ) -> str:
        if self._big:
            buffer = io.BytesIO()
            np.savez_compressed(buffer, allow_pickle=False, **self._big)
            self.files["script_data.npz"] = buffer.getvalue()
            setup = [*setup, 'data = np.load(here / "script_data.npz")']
        if self.files:
            setup = ["here = pathlib.Path(__file__).parent", *setup]
        modules = [name for name in ("base64", "pickle") if f"{name}." in body] + ["pathlib"] * bool(
            self.files
        )
        imports = [*(f"import {name}" for name in modules), "import numpy as np", "import onnx", *imports]
        if "nan" in body or "inf" in body:
            imports.append("from math import inf, nan")
        needed = dict.fromkeys(function for h in helpers for function in (*NEEDS.get(h, ()), h))
        if needed:
            imports.append("from typing import Any")
        facts = ", ".join(f"{name} {value}" for name, value in target.info.items())
        summary = f"{target.name}: {failure.verdict}. {failure.message.partition(chr(10))[0]}"
        header = [
            f"# {line}"
            for text in (summary, f"Seen with {facts}.")
            for line in textwrap.wrap(
                "".join(c if c.isprintable() else " " for c in text), _WIDTH, max_lines=5
            )
        ]
        # A first line that happens to hold "coding:" would choose the file's encoding.
        head = "\n".join(
            ["#!/usr/bin/env python3", "# coding: utf-8", *header, *sorted(set(imports), reverse=True)]
        )
        sources = [inspect.getsource(function).rstrip() + "\n" for function in needed]
        return "\n\n".join(filter(None, [head, *sources, "\n".join(setup), body])) + "\n"

    def _model(self, model: ModelProto, file_name: str) -> str:
        lines = model_text(model)
        if lines and all(line.isprintable() and "'" not in line and "\\" not in line for line in lines):
            return "onnx.parser.parse_model('''\n" + "\n".join(lines) + "\n''')"
        if model.ByteSize() <= 8 * READABLE_ELEMENTS:
            import base64

            text = "\n".join(textwrap.wrap(base64.b64encode(model.SerializeToString()).decode(), _WIDTH))
            return f"onnx.load_from_string(base64.b64decode('''\n{text}\n'''))"
        self.files[file_name] = model.SerializeToString()
        return f"onnx.load(here / {file_name!r})"

    def _feeds(self, feeds: dict[str, Any]) -> str:
        return (
            "{\n" + "".join(f"    {name!r}: {self._value(value)},\n" for name, value in feeds.items()) + "}"
        )

    def _value(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._value, value))}]"
        if isinstance(value, dict):
            return repr({np.asarray(key).item(): np.asarray(item).item() for key, item in value.items()})
        if not isinstance(value, np.ndarray):
            return repr(value)
        if value.size > READABLE_ELEMENTS and value.dtype != object:
            name = f"array_{len(self._big)}"
            builtin = is_native(value.dtype)
            self._big[name] = value if builtin else value.view(f"u{value.dtype.itemsize}")
            return f"data[{name!r}]" + ("" if builtin else f".view({_dtype(value.dtype)})")
        numbers = plain_numbers(value)
        if value.ndim == 0:
            return f"np.array({numbers[0]!r}, {_dtype(value.dtype)})"
        if value.size > 2 and not is_float(value.dtype) and len(set(numbers)) == 1:
            return f"np.full({value.shape}, {numbers[0]!r}, {_dtype(value.dtype)})"
        return f"np.array({numbers!r}, {_dtype(value.dtype)})" + (f".reshape{value.shape}" * (value.ndim > 1))


def _dtype(dtype: np.dtype[Any]) -> str:
    if is_native(dtype):
        return dtype.name if dtype.kind in "Ob" else f"np.{dtype.name}"
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype))
    return f"onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.{name})"
