"""Each rule where it must fire, and the near misses where it must not, compared in onnxruntime."""

# ruff: noqa: E501
import itertools

import numpy as np
import pytest

from modeleditor_runtime.internal import SIMPLIFY_RULES

END = 2**63 - 1
IMAGE = "(float[n,4,5,5] x) => (float[?,?,?,?] y)"
ROWS = "(float[n,4] x) => (float[?,?] y)"
CUBE = "(float[n,m,6] x) => (float[?,?,?] y)"
NORM = {"s": (4,), "b": (4,), "mean": (4,), "v": (4,)}
CONV = {"w": (4, 4, 3, 3), "bias": (4,)}
CENTRED = "m = ReduceMean(x, last) c = Sub(x, m) "
NORMALISED = "q = Mul(c, c) v = ReduceMean(q, last) e = Add(v, eps) r = Sqrt(e) y = Div(c, r)"
GELU = "d = Div(x, root) e = Erf(d) p = Add(e, one) g = Mul(x, p) y = Mul(g, half)"
BRANCHES = "y = If(c) <then_branch = t () => (float[?,?] r) {a = Neg(x) r = Exp(a)}, else_branch = e () => (float[?,?] r) {r = Abs(x)}>"
f32 = np.float32
ZERO, ONE, HALF = f32(0), f32(1), f32(0.5)
ERF = {"root": f32(2**0.5), "one": ONE, "half": HALF}
MEANS = {"last": [-1], "eps": f32(1e-5)}
BORDER = [0, 0, 1, 0, 0, 0, 1, 1]

# The operators that are left, the signature, the nodes, and the weights or the opset.
CASES = {
    "dead_code": ("Neg", ROWS, "y = Neg(x) unused = Exp(x)", {}),
    "constant_folding": ("Add", ROWS, "c = Sqrt(w) y = Add(x, c)", {"w": (4,)}),
    "constant_folding, windows": ("Add", IMAGE, "c = Conv(k, w) p = MaxPool<kernel_shape = [2, 2]>(c) y = Add(x, p)", {"k": (1, 4, 8, 8), **CONV}),
    "constant_folding: a default": ("Sqrt Add", "(float[n,4] x, float[4] w) => (float[?,?] y)", "c = Sqrt(w) y = Add(x, c)", {"w": (4,)}),
    "constant_folding: random": ("RandomUniformLike Add", ROWS, "c = RandomUniformLike<seed = 1.0>(w) y = Add(x, c)", {"w": (4,)}),
    "constant_folding: quantised": ("DequantizeLinear MatMul", ROWS, "w = DequantizeLinear(q, s) y = MatMul(x, w)", {"q": np.ones((4, 4), np.int8), "s": HALF}),
    "constant_folding: bytes": ("Cast MatMul", ROWS, "w = Cast<to = 1>(q) y = MatMul(x, w)", {"q": np.ones((4, 4), np.int8)}),
    "constant_folding: halves": ("Cast MatMul", ROWS, "w = Cast<to = 1>(h) y = MatMul(x, w)", {"h": np.ones((4, 400), np.float16)}),
    "constant_folding: large": ("Expand MatMul", ROWS, "w = Expand(one, s) y = MatMul(x, w)", {"one": ONE, "s": [4, 70000]}),
    "identity_removal": ("Neg", ROWS, "a = Identity(x) b = Neg(a) y = Cast<to = 1>(b)", {}),
    "identity_removal, an unread mask": ("Neg", ROWS, "a, mask = Dropout(x) y = Neg(a)", {}),
    "identity_removal: the interface": ("Identity", ROWS, "y = Identity(x)", {}),
    "branch_inlining": ("Neg Exp", ROWS, "s = Shape<start = 1>(x) c = Equal(s, four) " + BRANCHES, {"four": [4]}),
    "branch_inlining: a free size": ("Shape Equal If", ROWS, "s = Shape<end = 1>(x) c = Equal(s, two) " + BRANCHES, {"two": [2]}),
    "duplicate_removal": ("Exp Add", ROWS, "a = Exp(x) b = Exp(x) y = Add(a, b)", {}),
    "duplicate_removal: random": ("RandomUniformLike RandomUniformLike Sub", ROWS, "a = RandomUniformLike<seed = 1.0>(x) b = RandomUniformLike<seed = 1.0>(x) y = Sub(a, b)", {}),
    "duplicate_weights": ("MatMul Add", ROWS, "a = MatMul(x, v) b = MatMul(x, w) y = Add(a, b)", {"v": np.eye(4, 40, dtype=f32), "w": np.eye(4, 40, dtype=f32)}),
    "duplicate_weights: between the samples": ("MatMul Gemm", ROWS, "a = MatMul(x, v) b = MatMul(x, w) y = Add(a, b)", {"v": np.zeros((4, 40), f32), "w": np.eye(4, 40, 38, dtype=f32)}),
    "size_sharing": ("Shape", "(float[n,4] x) => (int64[1] y)", "a = Exp(x) s = Shape(a) g = Gather(s, i) y = Unsqueeze(g, axes)", {"i": 0, "axes": [0]}),
    "size_sharing: one name": ("Shape Shape Sub", "(float[n] x, float[n] z) => (int64[1] y)", "a = Shape(x) b = Shape(z) y = Sub(a, b)", {}),
    "no_op_removal": ("Neg", ROWS, "s = Shape(x) a = Expand(x, s) b = Slice(a, zero, end) c = Pad(b, pads) d = Concat<axis = 0>(c) y = Neg(d)", {"zero": [0], "end": [END], "pads": [0, 0, 0, 0]}),
    "no_op_removal: a limit": ("Slice Neg", ROWS, "a = Slice(x, zero, two) y = Neg(a)", {"zero": [0], "two": [2]}),
    "no_op_removal: a reversal": ("Slice Neg", ROWS, "a = Slice(x, back, end, one, back) y = Neg(a)", {"back": [-1], "end": [-END], "one": [1]}),
    "no_op_removal: a shift": ("Pad Neg", ROWS, "a = Pad(x, pads) y = Neg(a)", {"pads": [0, 1, 0, -1]}),
    "no_op_removal: a scale": ("Resize Neg", IMAGE, "a = Resize(x, , scales) y = Neg(a)", {"scales": f32([1, 1, 1.19, 1])}),
    "neutral_operand": ("Exp", ROWS, "a = Mul(one, x) b = Add(a, zero) y = Exp(b)", {"one": ONE, "zero": ZERO}),
    "neutral_operand: a signed zero": ("Add Reciprocal", ROWS, "a = Add(x, zero) y = Reciprocal(a)", {"zero": ZERO}),
    "neutral_operand: enlarges": ("Mul Neg", ROWS, "a = Mul(x, ones) y = Neg(a)", {"ones": np.ones((2, 4), f32)}),
    "constant_condition": ("Neg", ROWS, "a = Where(c, x, zero) y = Neg(a)", {"c": [True] * 4, "zero": ZERO}),
    "constant_condition: enlarges": ("Where Neg", ROWS, "a = Where(c, zero, x) y = Neg(a)", {"c": True, "zero": ZERO}),
    "reshape_target": ("Reshape", CUBE, "s = Shape<end = 2>(x) t = Concat<axis = 0>(s, rest) y = Reshape(x, t)", {"rest": [6]}),
    "reshape_target: an empty batch": ("Shape Shape Mul Concat Reshape", "(float[n,m,6] x) => (float[?,?] y)", "n = Shape<end = 1>(x) m = Shape<start = 1, end = 2>(x) p = Mul(m, six) t = Concat<axis = 0>(n, p) y = Reshape(x, t)", {"six": [6]}),
    "reshape_merging": ("Unsqueeze", "(float[n,m] x) => (float[?,?,?,?] y)", "a = Unsqueeze(x, one) y = Unsqueeze(a, zero)", {"one": [1], "zero": [0]}),
    "reshape_merging: a copied size": ("Reshape Reshape", CUBE, "a = Reshape(x, s) y = Reshape(a, t)", {"s": [-1, 0, 3], "t": [0, 3, -1]}),
    "transpose_merging": ("Transpose", CUBE, "a = Transpose<perm = [1, 0, 2]>(x) y = Transpose<perm = [0, 2, 1]>(a)", {}),
    "layout_merging": ("Transpose", "(float[2,3,4,5] x) => (float[?,?,?,?] y)", "a = Reshape(x, s) b = Transpose<perm = [0, 2, 1]>(a) y = Reshape(b, t)", {"s": [6, 4, 5], "t": [2, 3, 5, 4]}),
    "layout_merging: a shuffle": ("Transpose Reshape Transpose", "(float[2,3] x) => (float[?,?] y)", "a = Transpose(x) b = Reshape(a, s) y = Transpose(b)", {"s": [2, 3]}),
    "cast_like": ("Add", ROWS, "c = CastLike(two, x) y = Add(x, c)", {"two": 2}),
    "cast_merging": ("Neg", ROWS, "a = Cast<to = 11>(x) b = Cast<to = 1>(a) y = Neg(b)", {}),
    "cast_merging: rounds": ("Cast Cast", ROWS, "a = Cast<to = 10>(x) y = Cast<to = 1>(a)", {}),
    "cast_merging: large integers": ("Cast Cast", "(int64[n] x) => (int64[n] y)", "a = Cast<to = 11>(x) y = Cast<to = 7>(a)", {}),
    "slice_merging": ("Slice", ROWS, "a = Slice(x, one, end) y = Slice(a, starts, ends)", {"one": [1], "end": [END], "starts": [1, 1], "ends": [3, -1]}),
    "slice_merging: from the end": ("Slice Slice", ROWS, "a = Slice(x, zero, two) y = Slice(a, back, two)", {"zero": [0], "two": [2], "back": [-1]}),
    "slices_to_split": ("Split Concat", ROWS, "a = Slice(x, one, end, one) b = Slice(x, zero, one, one) y = Concat<axis = 1>(a, b)", {"zero": [0], "one": [1], "end": [END]}),
    "slices_to_split: a gap": ("Slice Slice Concat", ROWS, "a = Slice(x, two, end, one) b = Slice(x, zero, one, one) y = Concat<axis = 1>(a, b)", {"zero": [0], "one": [1], "two": [2], "end": [END]}),
    "concat_merging": ("Concat", ROWS, "a = Concat<axis = -1>(x, x) y = Concat<axis = 1>(x, a)", {}),
    "concat_merging: another axis": ("Concat Concat", ROWS, "a = Concat<axis = 0>(x, x) y = Concat<axis = 1>(a, a)", {}),
    "kept_dimensions": ("ReduceMax", CUBE, "a = ReduceMax<keepdims = 0>(x, two) y = Unsqueeze(a, last)", {"two": [2], "last": [-1]}),
    "kept_dimensions: another axis": ("ReduceMax Unsqueeze", CUBE, "a = ReduceMax<keepdims = 0>(x, two) y = Unsqueeze(a, one)", {"two": [2], "one": [1]}),
    "layer_norm": ("LayerNormalization", ROWS, CENTRED + NORMALISED, MEANS),
    "layer_norm: an old opset": ("ReduceMean Sub Mul ReduceMean Add Sqrt Div", ROWS, (CENTRED + NORMALISED).replace("ReduceMean", "ReduceMean<axes = [-1]>").replace(", last", ""), {**MEANS, "opset": 16}),
    "rms_norm": ("Neg RMSNormalization", ROWS, "c = Neg(x) " + NORMALISED, {**MEANS, "opset": 23}),
    "gelu": ("Gelu", ROWS, GELU, ERF),
    "gelu: an old opset": ("Div Erf Add Mul Mul", ROWS, GELU, {**ERF, "opset": 19}),
    "pad_folding": ("Conv", "(float[n,4,h,5] x) => (float[?,?,?,?] y)", "a = Pad(x, p) y = Conv<pads = [1, 0, 0, 1]>(a, w, bias)", {"p": BORDER, **CONV}),
    "pad_folding, a mean": ("AveragePool", IMAGE, "a = Pad(x, p) y = AveragePool<kernel_shape = [2, 2]>(a)", {"p": BORDER}),
    "pad_folding, a maximum": ("MaxPool", IMAGE, "a = Pad(x, p, low) y = MaxPool<kernel_shape = [2, 2]>(a)", {"p": BORDER, "low": f32(-np.inf)}),
    "pad_folding: negative values": ("Pad MaxPool", IMAGE, "a = Pad(x, p) y = MaxPool<kernel_shape = [2, 2]>(a)", {"p": BORDER}),
    "pad_folding: uncounted pads": ("Pad AveragePool", IMAGE, "a = Pad(x, p) y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)", {"p": BORDER}),
    "pad_folding: a value": ("Pad Conv", IMAGE, "a = Pad(x, p, one) y = Conv(a, w, bias)", {"p": BORDER, "one": ONE, **CONV}),
    "batch_norm": ("Conv", IMAGE, "a = Conv(x, w, bias) y = BatchNormalization(a, s, b, mean, v)", CONV | NORM),
    "batch_norm, in groups": ("ConvTranspose", IMAGE, "a = ConvTranspose<group = 2>(x, w) y = BatchNormalization(a, s, b, mean, v)", {"w": (4, 2, 3, 3), **NORM}),
    "batch_norm, a Gemm": ("Gemm", ROWS, "a = Gemm<transB = 1, alpha = 2.0>(x, w) y = BatchNormalization(a, s, b, mean, v)", {"w": (4, 4), **NORM}),
    "batch_norm: read twice": ("Conv BatchNormalization Add", IMAGE, "a = Conv(x, w, bias) c = BatchNormalization(a, s, b, mean, v) y = Add(a, c)", CONV | NORM),
    "scale_folding": ("MatMul Add Transpose", CUBE, "a = MatMul(x, w) c = Add(b, a) t = Transpose(c) y = Div(t, half)", {"w": (6, 4), "b": (4,), "half": HALF}),
    "scale_folding, by channel": ("Conv", IMAGE, "a = Conv(x, w, bias) y = Mul(a, s)", {**CONV, "s": (4, 1, 1)}),
    "scale_folding: by column": ("Conv Mul", IMAGE, "a = Conv<pads = [0, 0, 1, 1]>(x, w, bias) y = Mul(a, s)", {**CONV, "s": (4,)}),
    "scale_folding: overflows": ("MatMul Mul", ROWS, "a = MatMul(x, w) y = Mul(a, s)", {"w": np.full((4, 4), 1e20, f32), "s": f32(1e20)}),
    "scale_folding: a divisor": ("MatMul Div", ROWS, "a = MatMul(x, w) y = Div(half, a)", {"w": (4, 4), "half": HALF}),
    "bias_folding": ("Conv", IMAGE, "a = Conv(x, w) y = Sub(a, c)", {"w": (4, 4, 3, 3), "c": (1, 4, 1, 1)}),
    "bias_folding: beta": ("Gemm Add", ROWS, "a = Gemm<beta = 2.0>(x, w, b) y = Add(a, b)", {"w": (4, 4), "b": (4,)}),
    "gemm": ("Gemm", "(float[n,m] x, float[m,4] z) => (float[?,?] y)", "a = MatMul(x, z) y = Add(b, a)", {"b": (4,)}),
    "gemm: enlarges": ("MatMul Add", ROWS, "a = MatMul(x, w) y = Add(a, b)", {"w": (4, 4), "b": (2, 4)}),
    "gemm: a batch": ("MatMul Add", CUBE, "a = MatMul(x, w) y = Add(a, b)", {"w": (6, 4), "b": (4,)}),
    "gemm_between_views": ("Gemm", ROWS, "u = Unsqueeze(x, one) a = MatMul(u, w) c = Add(a, b) y = Squeeze(c, one)", {"one": [1], "w": (4, 4), "b": (4,)}),
    "gemm_transposes": ("Gemm", ROWS, "t = Transpose(x) y = MatMul(t, x)", {}),
}  # fmt: skip


def feeds(model):
    """Every free size at 0 to 3, each on its own, and then the largest with the special values."""
    random = np.random.default_rng(1)
    inputs = [(value.name, value.dtype, value.shape) for value in model.inputs]
    free = sum(not isinstance(size, int) for *_, shape in inputs for size in shape)
    for sizes in map(iter, itertools.product(range(4), repeat=free)):
        shapes = [[size if isinstance(size, int) else next(sizes) for size in shape] for *_, shape in inputs]
        feed = {
            name: random.normal(0, 2, shape).astype(dtype)
            for (name, dtype, _), shape in zip(inputs, shapes, strict=True)
        }
        yield feed
    if feed["x"].dtype == f32:
        # ONNX does not define a pool's maximum of NaN, and onnxruntime's depends on where the NaN lies.
        has_maximum = any(node.op_type == "MaxPool" for node in model.nodes)
        feed["x"].flat[[0, 1, -1]] = -0.0, np.inf, 0 if has_maximum else np.nan
        yield feed


@pytest.mark.parametrize("name", CASES)
def test_a_rule_fires_where_it_may(name, parse, simplify, agrees):
    left, signature, nodes, weights = CASES[name]
    model = parse(f"{signature} {{ {nodes} }}", **weights)
    result, fired = simplify(model)
    assert [node.op_type for node in result.nodes] == left.split()
    rule = name.replace(",", ":").partition(":")[0]
    assert bool(fired[rule]) != (":" in name)
    assert agrees(model, result, feeds(model))
    assert not simplify(model, skip=[rule])[1][rule]


def test_every_rule_has_a_case():
    assert set(SIMPLIFY_RULES) <= set(CASES)
