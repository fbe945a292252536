"""Runs ONNX's node test cases at their own tolerances, with fallback disabled.

As a script, `node_cases.py TARGET [REGEX]` prints the cases that a conformance target misses.
"""

import pickle
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import platformdirs

from modeleditor_conformance._targets import open_target
from modeleditor_runtime import backend


def load_cases():
    """Building the cases takes longer than running them, so they are kept between runs."""
    cache = (
        platformdirs.user_cache_path("modeleditor", ensure_exists=True)
        / f"node-cases-{onnx.__version__}.pickle"
    )
    if not cache.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings(action="ignore"):
            cases = [(c.name, c.model, c.data_sets, c.rtol, c.atol) for c in load_model_tests(kind="node")]
        with tempfile.NamedTemporaryFile(dir=cache.parent, delete=False) as file:
            pickle.dump(cases, file)
        Path(file.name).replace(cache)
    return pickle.loads(cache.read_bytes())


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, dict) else np.asarray(value)


def assert_matches(actual, expected, rtol, atol):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_matches(got, wanted, rtol, atol)
    else:
        assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
        if expected.dtype.kind in "OU":
            assert actual.tolist() == expected.tolist()
            return
        assert actual.dtype == expected.dtype, f"type {actual.dtype}, expected {expected.dtype}"
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            return
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)  # As ONNX's own runner does.
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)


def run_case(case, provider):
    """None if the case passes, else the error."""
    _, model, data_sets, rtol, atol = case
    try:
        prepared = backend.prepare(model, provider)
        for inputs, outputs in data_sets:
            assert_matches(list(prepared.run(plain(list(inputs)))), plain(list(outputs)), rtol, atol)
    except Exception as error:
        return error.with_traceback(None)
    return None


def miss_on(target, case):
    """Why the case does not pass on a target, which may crash, or None."""
    _, model, data_sets, rtol, atol = case
    for inputs, outputs in data_sets:
        feeds = dict(zip((value.name for value in model.graph.input), plain(list(inputs)), strict=False))
        outcome = target.run(model, feeds)
        if outcome.verdict:
            return f"{outcome.verdict}: {outcome.message}"
        try:
            assert_matches(outcome.outputs, plain(list(outputs)), rtol, atol)
        except (AssertionError, AttributeError) as error:
            return f"wrong: {error}"
    return None


if __name__ == "__main__":
    chosen = [case for case in load_cases() if re.search("".join(sys.argv[2:]), case[0])]
    misses = 0
    with open_target(sys.argv[1]) as target:
        for case in chosen:
            if miss := miss_on(target, case):
                misses += 1
                print(case[0], " ".join(miss.split())[:260], flush=True)
    print(f"{len(chosen) - misses} of {len(chosen)} pass")
