"""Draws calls of onnxruntime's operators over all their optional inputs, outputs and attributes."""

from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from modeleditor._graph.contrib import contrib_schemas

SCHEMAS = {name: schema for (_, name), schema in contrib_schemas().items()}


@dataclass
class Call:
    op_type: str
    inputs: dict
    attributes: dict = field(default_factory=dict)
    outputs: tuple = (0,)
    weights: tuple = ()
    """The inputs that are initializers."""
    defined: dict = field(default_factory=dict)
    """For an output's position, the elements that the schema defines, if not all."""
    witness: "Call | None" = None
    """A call with the same meaning, where onnxruntime's CPU kernel lacks this one or gets it wrong."""

    def __post_init__(self):
        self.inputs = {name: np.asarray(x) for name, x in self.inputs.items() if x is not None}
        self.attributes = {name: x for name, x in self.attributes.items() if x is not None}

    def __repr__(self):
        inputs = {
            name: x.tolist() if x.dtype.kind == "i" and x.size < 9 else f"{x.dtype}{list(x.shape)}"
            for name, x in self.inputs.items()
        }
        return f"{self.op_type}({inputs}, {self.attributes}) -> {self.outputs}"

    def changed(self, **changes):
        """With other inputs and attributes. `None` leaves one out."""
        names = {parameter.name for parameter in SCHEMAS[self.op_type].inputs}
        inputs = {name: x for name, x in changes.items() if name in names}
        attributes = {name: x for name, x in changes.items() if name not in names}
        return replace(
            self, inputs=self.inputs | inputs, attributes=self.attributes | attributes, witness=None
        )

    @property
    def feeds(self):
        return {name: x for name, x in self.inputs.items() if name not in self.weights}

    def model(self):
        schema = SCHEMAS[self.op_type]
        names = [p.name if p.name in self.inputs else "" for p in schema.inputs]
        while not names[-1]:
            names.pop()
        results = [f"y{at}" if at in self.outputs else "" for at in range(max(self.outputs) + 1)]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        code = helper.np_dtype_to_tensor_dtype
        if self.op_type == "MultiHeadAttention":  # onnxruntime does not infer the type of the scores
            outputs[-1].type.tensor_type.elem_type = code(self.inputs["query"].dtype)
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, domain=schema.domain, **self.attributes)],
            "graph",
            [helper.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in self.feeds.items()],
            outputs,
            [numpy_helper.from_array(x, name) for name, x in self.inputs.items() if name in self.weights],
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.pick(np.float32, np.float32, np.float32, np.float16)
        self.is_common = self.pick(True, False, False, False, False)  # compiled kernels take only such calls

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def rarely(self, *choices):
        return self.pick(*choices) if self.random.integers(3) == 0 and not self.is_common else None

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def integers(self, low, high, *shape, dtype=np.int32):
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def tables(self, rows, pairs):
        angles = self.random.uniform(-3, 3, (rows, pairs))
        return {
            "cos_cache": np.cos(angles).astype(self.dtype),
            "sin_cache": np.sin(angles).astype(self.dtype),
        }

    def bias(self, batch, heads, queries, keys):
        return self.floats(self.pick(batch, 1), self.pick(heads, 1), queries, keys)


def _rms_normalized(x, gain, epsilon):
    heads = x.reshape(*x.shape[:2], x.shape[2] // len(gain), len(gain)).astype(np.float64)
    return (
        (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain)
        .reshape(x.shape)
        .astype(x.dtype)
    )


def group_query_attention(d):
    kv_heads, size = d.pick(1, 2), d.pick(16, 32)
    heads, stage = kv_heads * d.pick(1, 2, 3), d.pick("prompt", "token", "later prompt", "chunk")
    batch, queries = (
        1 if stage == "later prompt" else d.pick(1, 2, 3),
        1 if stage == "token" else d.pick(3, 9, 18),
    )
    shared = stage != "chunk" and d.rarely(True)
    known = np.zeros(batch, int) if stage == "prompt" else d.integers(1, 12, batch)
    counts = np.full(batch, queries)
    if stage == "chunk":
        counts = d.integers(0, queries, batch)
    elif stage == "prompt":
        counts[1:] = d.integers(1, queries, batch - 1)
    ends, total = known + counts, int(known.max() + queries)
    past = total + d.pick(0, 3) if shared or d.rarely(True) else int(known.max())
    query, key, value = (d.floats(batch, queries, count * size) for count in (heads, kv_heads, kv_heads))
    if shared:
        key, value = key[:, :0], value[:, :0]
    caches = {name: d.floats(batch, kv_heads, past, size) for name in ("past_key", "past_value")}
    inputs = {
        "query": query,
        "key": key,
        "value": value,
        **(caches if past or d.pick(True, False) else {}),
        "seqlens_k": (ends - 1).astype(np.int32),
        "total_sequence_length": np.int32(total),
        "attention_bias": d.rarely(d.bias(batch, heads, queries, total)),
        "head_sink": d.rarely(d.floats(heads)),
        "query_seqlens": counts.astype(np.int32) if stage == "chunk" else None,
    }
    causal = None if stage == "chunk" else d.rarely(0, 1)
    attributes = {
        "num_heads": heads,
        "kv_num_heads": kv_heads,
        "causal": causal,
        "scale": d.rarely(0.5, -0.2, 0.0),
        "local_window_size": None if causal == 0 else d.rarely(1, 2, 5, -1),
        "softcap": d.rarely(2.0, 0.5, -1.0),
        "smooth_softmax": d.rarely(1, 1, 0, -1),
        "qk_output": d.rarely(1, 2),
        "do_rotary": d.pick(0, 1, 1),
        "rotary_interleaved": d.pick(0, 1),
    }
    if attributes["do_rotary"]:
        inputs |= d.tables(40, d.pick(size // 2, 8))
        inputs["position_ids"] = d.rarely(d.integers(0, 20, batch, queries, dtype=np.int64))
    is_token = np.arange(queries) < counts[:, None]
    is_cached = (np.arange(max(total, past)) < ends[:, None])[:, None, :, None]
    defined = {0: is_token[:, :, None], 1: is_cached, 2: is_cached, 3: is_token[:, None, :, None]}
    outputs = (0, 1, 2, 3) if attributes["qk_output"] else d.pick((0, 1, 2), (0, 1, 2), (0,))
    call = witness = Call("GroupQueryAttention", inputs, attributes, outputs, defined=defined)
    if d.rarely(True):  # onnxruntime has this on GPUs only
        gains, common, own = (d.floats(size), d.floats(size)), d.pick(None, 0.5), d.pick(None, (2.0, 1.0))
        epsilons = own or [common or 1e-6] * 2
        witness = call.changed(
            **dict(zip(("query", "key"), map(_rms_normalized, (query, key), gains, epsilons), strict=True))
        )
        call = call.changed(q_norm_weight=gains[0], k_norm_weight=gains[1], qk_norm_epsilon=common)
        call = call.changed(q_norm_epsilon=own[0], k_norm_epsilon=own[1]) if own else call
    if not shared and d.rarely(True):
        call = call.changed(query=np.concatenate([query, key, value], -1), key=None, value=None)
    # Without these outputs, onnxruntime leaves the past out.
    return replace(call, witness=replace(witness, outputs=tuple(sorted({0, 1, 2, *outputs}))))


def multi_head_attention(d):
    d.dtype = np.float32
    batch, heads, size, queries = d.pick(1, 2), d.pick(1, 2, 3), d.pick(4, 8, 5), d.pick(1, 3, 17)
    form, causal = d.pick("plain", "plain", "plain", "cached", "packed", "packed keys"), d.rarely(1, 1, 0)
    fresh = queries if form == "packed" else d.pick(queries, 2, 7)
    fresh = min(fresh, queries) if causal and queries > 1 else fresh
    past = d.rarely(2, 5) if form == "plain" else None
    value_size, keys = d.pick(size, 12) if form == "plain" and not past else size, fresh + (past or 0)
    query, key = d.floats(batch, queries, heads * size), d.floats(batch, fresh, heads * size)
    value, lengths = d.floats(batch, fresh, heads * value_size), d.integers(1, keys, batch)
    masks = [
        lengths,
        np.concatenate([lengths, *(np.arange(batch + 1) * count for count in (queries, keys))]).astype(
            np.int32
        ),
        *(d.integers(0, 1, batch, *rows, keys) | (np.arange(keys) == 0) for rows in ((), (queries,))),
    ]
    inputs = {
        "query": query,
        "key": key,
        "value": value,
        "bias": d.rarely(d.floats(heads * (2 * size + value_size))),
        "key_padding_mask": d.pick(None, None, None, *masks),
        "attention_bias": d.rarely(d.bias(batch, heads, queries, keys)),
        **{name: past and d.floats(batch, heads, past, size) for name in ("past_key", "past_value")},
    }
    attributes = {"num_heads": heads, "unidirectional": causal, "scale": d.rarely(0.5, -0.2, 0.0)}
    attributes["mask_filter_value"] = d.pick(None, -1.5)
    outputs = d.pick((0,), (0,), (0, 3), *[(0, 1, 2), (0, 1, 2, 3)] * (form != "cached"))
    call = witness = Call("MultiHeadAttention", inputs, attributes, outputs)
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    if form == "cached":
        return call.changed(key=k.transpose(0, 2, 1, 3), value=v.transpose(0, 2, 1, 3))
    if form == "packed":
        call = call.changed(query=np.stack([q, k, v], 3), key=None, value=None)
    if form == "packed keys":
        call = call.changed(key=np.stack([k, v], 3), value=None)
    return replace(call, witness=replace(witness, outputs=tuple(sorted({0, 1, 2, *outputs}))))


def rotary_embedding(d):
    batch, heads, length, size = d.pick(1, 2), d.pick(1, 3), d.pick(1, 5), d.pick(4, 16)
    turned = d.pick(None, size, size // 2)
    x = d.pick(d.floats(batch, length, heads * size), d.floats(batch, heads, length, size))
    positions = d.integers(0, 6, *d.pick((), (1,), (batch, length), (batch, length)), dtype=np.int64)
    attributes = {"num_heads": heads if turned else d.rarely(heads), "rotary_embedding_dim": turned}
    attributes |= {"interleaved": d.pick(None, 1), "is_packed_batching": d.rarely(1), "scale": d.rarely(1.0)}
    inputs = {"input": x, "position_ids": positions, **d.tables(12, (turned or size) // 2)}
    return Call("RotaryEmbedding", inputs, attributes)


def skip_normalization(d, op_type):
    shape = d.pick((2, 3, 20), (1, 2, 5), (3, 8))
    inputs = {
        "input": d.floats(*shape),
        "skip": d.floats(*d.pick(shape, shape[-2:], (1, *shape[1:]) if shape[2:] else shape)),
        "gamma": d.floats(shape[-1]),
        "bias": d.pick(None, d.floats(shape[-1])),
        "beta": d.pick(None, d.floats(shape[-1])) if op_type == "SkipLayerNormalization" else None,
    }
    outputs = d.pick((0,), (0, 3), (0, 1), (0, 2), (0, 1, 2, 3))
    return Call(
        op_type, inputs, {"epsilon": d.pick(None, 0.5)}, outputs, d.pick((), ("gamma", "beta", "bias"))
    )


def simplified_normalization(d):
    shape, axis = d.pick((2, 3, 20), (4, 2, 5)), d.pick(None, 0, 1, -1, -2)
    scale = d.floats(
        *d.pick(shape[-1 if axis is None else axis :], shape[-1:], (1,), (shape[0], 1, shape[2]))
    )
    attributes = {"axis": axis, "epsilon": d.pick(None, 0.5), "stash_type": d.pick(None, 1)}
    inputs = {"X": d.floats(*shape), "scale": scale.astype(d.pick(d.dtype, d.dtype, np.float32))}
    return Call("SimplifiedLayerNormalization", inputs, attributes, d.pick((0,), (0, 1)))


def gelu(d, op_type):
    x = 3 * d.floats(*d.pick((7,), (2, 3, 8)))
    bias = d.floats(x.shape[-1])
    if op_type == "BiasGelu":
        return Call(op_type, {"A": x, "B": bias})
    inputs = {"X": x, "bias": d.pick(None, bias) if op_type == "FastGelu" else None}
    return Call(op_type, inputs, {"alpha": d.pick(None, 1.0, -0.5, 0.0) if op_type == "QuickGelu" else None})


def _packed(codes, bits):
    count = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    return (codes.reshape(*codes.shape[:-1], -1, count) << bits * np.arange(count)).sum(-1).astype(np.uint8)


def matmul_n_bits(d):
    bits, block, blocks, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 128), d.pick(1, 2, 3), d.pick(1, 5, 20)
    depth, top = blocks * block - d.pick(0, 0, 5), 2**bits - 1
    codes, zeros = d.integers(0, top, columns, blocks, block), d.integers(0, top, columns, blocks)
    scales, form = d.floats(columns, blocks) / 2**bits / 4, d.pick("default", "packed", "floats")
    zeros = {"default": np.full_like(zeros, 1 << bits - 1), "packed": zeros, "floats": zeros + 0.5}[form]
    flat = d.pick(np.asarray, np.ravel)
    inputs = {
        "A": d.floats(*d.pick((), (1,), (7,), (2, 3)), depth),
        "B": _packed(codes, bits),
        "scales": flat(scales),
        "g_idx": d.rarely(d.integers(0, blocks - 1, d.pick(depth, blocks * block))),
        "bias": d.rarely(d.floats(columns)),
    }
    if form != "default":
        inputs["zero_points"] = flat(_packed(zeros, bits) if form == "packed" else zeros.astype(d.dtype))
    attributes = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block,
        "accuracy_level": d.rarely(1, 4),
    }
    weights = d.pick((), ("B", "scales", "zero_points", "g_idx", "bias"))
    call = Call("MatMulNBits", inputs, attributes, weights=weights)
    witness = call.changed(accuracy_level=None)
    if d.rarely(True) and d.rarely(True):
        return witness.changed(B=inputs["B"][:, :0], zero_points=None, g_idx=None)
    if "g_idx" in call.inputs or (bits, form) == (8, "floats"):
        # onnxruntime reads these rightly with 4 bits and zero points as floats only. It gets the weights as
        # scales of their own, each times a block whose first code is 1 and whose others are 0.
        of_row = call.inputs.get("g_idx", np.arange(depth) // block)[:depth]
        matrix = (codes.reshape(columns, -1)[:, :depth] - zeros[:, of_row]) * scales[:, of_row]
        ones = np.broadcast_to(_packed(8 + (np.arange(16) == 0), 4), (columns, depth, 8))
        witness = witness.changed(
            A=np.repeat(inputs["A"], 16, -1),
            B=ones,
            scales=matrix.astype(d.dtype),
            zero_points=None,
            g_idx=None,
            K=16 * depth,
            bits=4,
            block_size=16,
        )
    return replace(call, witness=witness)


def gather_block_quantized(d):
    narrow = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
    stored, rank = d.pick("uint8", "uint8", "int4", "uint4", d.pick(*narrow)), d.pick(2, 3)
    bits, block = d.pick(2, 4, 8) if stored == "uint8" else 4, d.pick(16, 32, 128, *[0] * (stored in narrow))
    gather, blocked = (0, rank - 1) if stored == "uint8" else d.integers(0, rank - 1, 2).tolist()
    shape = [3, 2, 5][:rank]
    shape[blocked] = d.pick(16, 48, 40, 132)
    per_block = [-(-size // (block or size)) if at == blocked else size for at, size in enumerate(shape)]
    if stored in narrow:
        data, zeros = d.floats(*shape).astype(np.float32).astype(getattr(ml_dtypes, stored)), None
        per_block = [size if at == blocked else d.pick(size, 1) for at, size in enumerate(per_block)]
    else:
        data, zeros = (d.integers(0, 2**bits - 1, *sizes) for sizes in (shape, per_block))
        data, zeros = (
            _packed(x, bits) if stored == "uint8" else x.astype(getattr(ml_dtypes, stored))
            for x in (data, zeros)
        )
    reach = shape[gather] + 1
    inputs = {
        "data": data,
        "scales": d.floats(*per_block),
        "zero_points": d.pick(None, zeros),
        "indices": d.integers(-reach, reach, *d.pick((), (6,), (2, 3)), dtype=d.pick(np.int32, np.int64)),
    }
    axes = {"gather_axis": gather - d.pick(0, rank), "quantize_axis": blocked - d.pick(0, rank)}
    attributes = {"bits": bits, "block_size": block, **axes}
    return Call("GatherBlockQuantized", inputs, attributes, weights=("data", "scales", "zero_points"))


_DRAWS = {
    "GroupQueryAttention": (group_query_attention, 80),
    "MultiHeadAttention": (multi_head_attention, 40),
    "RotaryEmbedding": (rotary_embedding, 16),
    "SimplifiedLayerNormalization": (simplified_normalization, 10),
    "MatMulNBits": (matmul_n_bits, 24),
    "GatherBlockQuantized": (gather_block_quantized, 24),
}
for _name in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
    _DRAWS[_name] = (lambda d, name=_name: skip_normalization(d, name), 12)
for _name in ("Gelu", "FastGelu", "BiasGelu", "QuickGelu"):
    _DRAWS[_name] = (lambda d, name=_name: gelu(d, name), 6)


WITH_KERNELS = sorted(_DRAWS)


def drawn_calls(op_type, depth=1):
    draw, count = _DRAWS[op_type]
    return [draw(Draw(seed)) for seed in range(count * depth)]
