"""From a failure to the finding that a report shows, with its reproducer."""

from __future__ import annotations

import contextlib
import io
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from modeleditor_reports import Comparison, Finding, Graph, Tensor

from .._cases.case_files import (
    CASE_FILE,
    CASE_FORMAT,
    decode_trial,
    document_bytes,
    encode_trial,
    read_document,
    reading,
)
from .._cases.trial import Trial
from .._cases.variants import is_float, is_native, names_read, tensors_of
from .._claims.claims import Claims
from .._targets import Target
from .examining import DECLINES_A_CLAIM, Examination, OracleFailure, Subject, examine
from .scripts import ScriptWriter
from .shrinking import Shrinker

# Results hold their reproducers, and must stay small enough to upload and merge.
MAX_REPRODUCER_BYTES = 24 * 2**20


def finding_for(target: Target, trial: Trial, label: str) -> Finding | None:
    """Run a trial and, if it fails, shrink it into a finding."""
    try:
        failure = examine(target, Subject(trial))
    except OracleFailure:
        return None
    return describe(target, Shrinker(target, failure).shrink(), label) if failure.failed else None


def describe(target: Target, failure: Examination, label: str, *, reproducer: bool = True) -> Finding:
    """`label` is the generator's. A graph that was cut down to one operator goes under that one's instead."""
    trial, cause = failure.trial, failure.cause
    first = [name for node in trial.model.graph.node[:1] for name in names_read(node)[node.op_type == "If" :]]
    arrays = tensors_of(list(map(trial.operand, first)))
    opsets = {entry.domain: entry.version for entry in trial.model.opset_import}
    variation = trial.variation.changes() | ({"earlier models": len(trial.earlier)} if trial.earlier else {})
    outputs: list[Comparison] = []
    with contextlib.suppress(OracleFailure):
        outputs = _comparisons(failure)
    finding = Finding(
        key=cause.key,
        target=target.name,
        label=cause.operators[0] if len(cause.operators) == 1 else label,
        verdict=failure.verdict,
        message=failure.message,
        symptom=failure.symptom if failure.verdict != "error" else "",
        dtype=("string" if arrays[0].dtype == object else arrays[0].dtype.name) if arrays else "",
        opset=next((opsets.get(node.domain, 0) for node in trial.model.graph.node), 0),
        graph=Graph.of(trial.model, outputs),
        inputs=[Tensor.behind(name, value, outputs) for name, value in trial.feeds.items()],
        outputs=outputs,
        variation={name: str(value) for name, value in variation.items()},
        environment={
            "onnx": onnx.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
        },
    )
    if reproducer:
        _attach_reproducer(finding, target, failure)
    return finding


def _comparisons(failure: Examination) -> list[Comparison]:
    expectation, judgement = failure.subject.expectation, failure.judgement
    actual = failure.outcome.outputs
    if judgement is None or actual is None or len(actual) != len(expectation.values):
        return list(map(Comparison.of, expectation.names, expectation.values))
    columns = (
        expectation.names,
        expectation.values,
        actual,
        judgement.bounds,
        judgement.offending,
        expectation.exact,
    )
    return list(map(Comparison.of, *columns))


def _attach_reproducer(finding: Finding, target: Target, failure: Examination) -> None:
    trial = failure.trial
    # A replay has no claims, so the case says what they came to.
    verdict = "unsupported" if failure.message.startswith(DECLINES_A_CLAIM) else failure.verdict
    case = {"target": target.name, "verdict": verdict, "message": failure.message} | encode_trial(trial)
    if target.claims and target.claims.precision != "float32":
        case["precision"] = target.claims.precision
    files = {CASE_FILE: document_bytes(CASE_FORMAT, case), "model.onnx": trial.model.SerializeToString()}
    archives = {"inputs.npz": trial.feeds}
    expected = None
    with contextlib.suppress(OracleFailure):
        expectation = failure.subject.expectation
        bounds = failure.judgement.bounds if failure.judgement else expectation.bounds
        exact = [
            precise if any(is_float(array.dtype) for array in tensors_of(typed)) else typed
            for typed, precise in zip(expectation.values, expectation.exact, strict=True)
        ]
        expected = list(zip(expectation.values, exact, bounds, strict=True))
        archives["expected.npz"] = dict(zip(expectation.names, exact, strict=True))
        archives["bounds.npz"] = dict(zip(expectation.names, bounds, strict=True))
    files |= {name: data for name, arrays in archives.items() if (data := _archive(arrays))}
    writer = ScriptWriter()
    # A script cannot tell where another runtime ran its nodes.
    has_script = target.can_rerun and failure.verdict != "fell_back"
    script = writer.write(target, failure, expected) if has_script else ""
    for candidate in (files | writer.files, {CASE_FILE: files[CASE_FILE]} | writer.files):
        if sum(map(len, candidate.values())) <= MAX_REPRODUCER_BYTES:
            finding.script, finding.files = script, candidate
            return
    finding.message += (
        f"\nThe smallest case is over {MAX_REPRODUCER_BYTES >> 20} MiB, so it has no reproducer."
    )


def _archive(values: Mapping[str, Any]) -> bytes:
    """The values that NumPy's format holds without pickling. `case.json` has every input."""
    import zipfile

    arrays = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and is_native(value.dtype) and value.dtype != object
    }
    buffer = io.BytesIO()
    # np.savez takes names as keywords, and a model may call an input "file".
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue() if arrays else b""


def read_case(path: Path) -> tuple[str, str, Trial, Claims]:
    """A reproducer's target, verdict, trial and precision. `path` is its folder, or a file in that."""
    if path.is_dir():
        path = path / CASE_FILE
    elif path.suffix != ".json" and path.exists() and path.with_name(CASE_FILE).exists():
        path = path.with_name(CASE_FILE)
    document = read_document(path, CASE_FORMAT)
    with reading(path):
        claims = msgspec.convert({"precision": document.get("precision", "float32")}, Claims)
        return str(document["target"]), str(document.get("verdict")), decode_trial(document), claims
