"""A layer of 32 experts, of which 4 are chosen, on one CPU thread beside onnxruntime."""

import time

import numpy as np
import onnxruntime as ort

import modeleditor as me
import modeleditor_runtime as rt

EXPERTS, HIDDEN, BLOCK = 32, 1024, 32
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return (RANDOM.random(shape, np.float32) - 0.5) / 16


def layer(op_type: str) -> bytes:
    model = me.Model(21)
    operands = [
        model.input(name, np.float32, ["tokens", size]) for name, size in (("x", HIDDEN), ("logits", EXPERTS))
    ]
    for rows in (2 * HIDDEN, HIDDEN):
        if op_type == "MoE":
            operands += [floats(EXPERTS, rows, HIDDEN), None]
        else:
            codes = RANDOM.integers(0, 256, (EXPERTS, rows, HIDDEN // 2), np.uint8)
            operands += [codes, floats(EXPERTS, rows, HIDDEN // BLOCK), None]
    blocks = {"block_size": BLOCK} if op_type == "QMoE" else {}
    y = getattr(model.domain("com.microsoft"), op_type)(
        *operands, k=4, activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1, **blocks
    )
    model.output(y, "y")
    return model.to_proto().SerializeToString()


def main() -> None:
    print("| Operator | Tokens | Ours, ms | onnxruntime, ms | Ratio |\n|---|---|---|---|---|")
    for op_type in ("QMoE", "MoE"):
        stored, sessions = layer(op_type), []
        for library in (rt, ort):
            options = library.SessionOptions()
            options.intra_op_num_threads = 1
            sessions.append(library.InferenceSession(stored, options, ["CPUExecutionProvider"]))
        for tokens in (1, 128):
            times = np.empty((12, 2))
            for row in times:  # with new routes each time, so that the chosen weights are not in the cache
                feeds, results = {"x": floats(tokens, HIDDEN), "logits": floats(tokens, EXPERTS)}, []
                for column, session in enumerate(sessions):
                    start = time.perf_counter()
                    results += session.run(None, feeds)
                    row[column] = 1e3 * (time.perf_counter() - start)
                np.testing.assert_allclose(*results, atol=1e-4 * np.abs(results[1]).max())
            ours, theirs = np.median(times, 0)
            print(f"| {op_type} | {tokens} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
