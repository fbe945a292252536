"""Frees the batch of exports that have a batch of 1, and compares a batch with its samples in onnxruntime."""

from __future__ import annotations

import argparse
import collections
import time
from collections.abc import Iterator

import exports
import numpy as np
import onnx
import onnxruntime
import onnxslim

import modeleditor as me

BATCH = 3
NO_EXPORT = {("swin", "dynamo"), ("t5", "dynamo")}  # torch fails on these


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def differences(name: str, original: onnx.ModelProto, freed: onnx.ModelProto) -> Iterator[str]:
    feeds = exports.feeds(name, BATCH)
    if "attention_mask" in feeds:
        for index, mask in enumerate(feeds["attention_mask"]):
            mask[len(mask) - 2 * index :] = 0
    samples = [{key: array[index : index + 1] for key, array in feeds.items()} for index in range(BATCH)]
    before, after = session(original), session(freed)
    alone = [before.run(None, sample) for sample in samples]
    for given, count in ((feeds, BATCH), (samples[0], 1)):
        for index, (output, got) in enumerate(zip(freed.graph.output, after.run(None, given), strict=True)):
            wanted = np.concatenate([results[index] for results in alone[:count]])
            if output.type.tensor_type.shape.dim[0].dim_param != "batch":
                yield f"{output.name} does not declare the batch"
            if got.shape != wanted.shape or not np.abs(got - wanted).max() <= 1e-5 * np.abs(wanted).max():
                yield f"{output.name} differs at a batch of {count}"


def verdict(name: str, original: onnx.ModelProto, *, one_by_one: bool) -> tuple[str, str]:
    model, axes = me.load(original), {(key, 0): "batch" for key in exports.MODELS[name][1]}
    start = time.process_time()
    try:
        for part in [{key: "batch"} for key in axes] if one_by_one else [axes]:
            model.free_dimensions(part)
    except me.ModelError as error:
        return "refused", str(error)
    seconds, freed = time.process_time() - start, model.to_proto()
    try:
        model.check()
        onnx.checker.check_model(freed, full_check=True)
        fault = next(differences(name, original, freed), None)
    except Exception as error:  # onnxruntime's errors share no other base
        fault = str(error)
    if fault is not None:
        return "WRONG", fault
    return "right", f"{len(freed.graph.node) - len(original.graph.node):+} nodes, {seconds:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(exports.MODELS))
    parser.add_argument("--one-by-one", action="store_true", help="free each input in a call of its own")
    arguments = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    for name in arguments.names:
        for exporter in (exporter for exporter in exports.EXPORTERS if (name, exporter) not in NO_EXPORT):
            path = exports.export(name, exporter, dynamic=False)
            for form, original in (("", onnx.load(path)), ("+onnxslim", onnxslim.slim(onnx.load(path)))):
                outcome, detail = verdict(name, original, one_by_one=arguments.one_by_one)
                counts[outcome] += 1
                print(f"{name:11} {exporter + form:16} {outcome:8} {detail}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("right", "refused", "WRONG")))
    raise SystemExit(bool(counts["WRONG"]))


if __name__ == "__main__":
    main()
