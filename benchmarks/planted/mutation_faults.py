"""The planted faults. Each is a mistake that kernels, optimisers or caches really make."""

from __future__ import annotations

import ctypes
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from modeleditor_runtime._operators.kernels import evaluate
from modeleditor_runtime.providers import Node, Partition

F16, F32 = np.float16, np.float32
LANES, BROADCASTING, LIMITS, EMPTY, WINDOWS = "lanes", "broadcasting", "limits", "empty", "windows"
JUMPS, NUMERICS, INTEGERS, REWRITES, STATE = "jumps", "numerics", "integers", "rewrites", "state"
GROSS, ATTRIBUTES, SIZES = "gross", "attributes", "real sizes"


@dataclass
class Call:
    """One node being run, with its right outputs. A fault returns another first output, or None."""

    node: Node
    inputs: list[Any]
    outputs: list[Any]
    partition: Partition
    values: dict[str, Any]
    calls: dict[str, Call]
    memory: dict[Any, Any]
    """Lasts as long as the session."""

    @property
    def x(self) -> np.ndarray:
        return self.inputs[0]

    @property
    def y(self) -> np.ndarray:
        return self.outputs[0]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def redo(self, *inputs: Any, **attributes: Any) -> np.ndarray:
        """The right kernel on other leading inputs, or with other attributes."""
        node = dataclasses.replace(self.node, attributes={**self.node.attributes, **attributes})
        return evaluate(node, [*inputs, *self.inputs[len(inputs) :]])[0]

    def hidden(self, op_type: str) -> Call | None:
        """The node that makes the first input, if it is of this type and its result is no output."""
        name = self.node.inputs[0]
        call = self.calls.get(name)
        return call if call and call.node.op_type == op_type and name not in self.partition.outputs else None


@dataclass(frozen=True)
class Fault:
    kind: str
    operators: tuple[str, ...]
    labels: tuple[str, ...]
    """The labels that can reach the fault, the likeliest first. The others would only cost time."""
    kernel: Callable[[Call], Any] | None = None
    wgsl: str = ""


FAULTS: dict[str, Fault] = {}
_PROCESS_CACHE: dict[Any, Any] = {}


def fault(kind: str, *operators: str, first: str = "") -> Callable[[Callable[[Call], Any]], None]:
    """A fault that needs several nodes says which label to try `first`; all other graphs follow."""

    def plant(kernel: Callable[[Call], Any]) -> None:
        labels = tuple(dict.fromkeys((first, "graph", "fusion:*"))) if first else operators
        FAULTS[kernel.__name__] = Fault(kind, operators, labels, kernel)

    return plant


def _with(array: np.ndarray, where: Any, value: Any) -> np.ndarray:
    changed = array.copy()
    changed[where] = value
    return changed


@fault(GROSS, "Sub")
def operands_swapped(c: Call) -> Any:
    return c.redo(c.inputs[1], c.x)


@fault(GROSS, "Tile")
def segfault_above_rank_4(c: Call) -> Any:
    return ctypes.string_at(0) if c.x.ndim > 4 else None


@fault(GROSS, "Slice")
def hang_on_negative_step(c: Call) -> Any:
    return time.sleep(3600) if len(c.inputs) > 4 and (c.inputs[4] < 0).any() else None


@fault(LANES, "Neg")
def vec4_tail_not_written(c: Call) -> Any:
    if c.y.size > 4 and c.y.size % 4:
        return _with(c.y.reshape(-1), slice(c.y.size // 4 * 4, None), 0).reshape(c.y.shape)


@fault(LANES, "MatMul")
def last_k_dropped_just_past_a_tile(c: Call) -> Any:
    if c.x.shape[-1] > 16 and c.x.shape[-1] % 16 == 1:
        return c.redo(_with(c.x, (..., -1), 0))


@fault(LANES, "Not")
def fourth_packed_bool_repeats_the_third(c: Call) -> Any:
    flat = c.y.reshape(-1)
    return _with(flat, slice(3, None, 4), flat[2::4][: flat.size // 4]).reshape(c.y.shape)


@fault(LANES, "DequantizeLinear")
def int8_unpacked_without_its_sign(c: Call) -> Any:
    return c.redo(c.x.astype(np.int32) & 255) if c.x.dtype == np.int8 else None


@fault(LANES, "ReduceMax")
def vec4_padded_with_zeros(c: Call) -> Any:
    length = c.x.size // c.y.size
    return np.maximum(c.y, 0) if length > 4 and length % 4 else None


@fault(LANES, "Conv")
def odd_output_channel_loses_its_bias(c: Call) -> Any:
    if c.inputs[2].size > 4 and c.inputs[2].size % 4:
        return c.redo(*c.inputs[:2], _with(c.inputs[2], -1, 0))


@fault(BROADCASTING, "Mul")
def inner_ones_broadcast_by_modulo(c: Call) -> Any:
    return c.redo(c.x, np.resize(c.inputs[1], c.y.shape)) if c.y.size else None


@fault(BROADCASTING, "Div")
def scalar_path_assumes_the_scalar_is_second(c: Call) -> Any:
    return c.redo(c.inputs[1], c.x) if c.x.size == 1 < c.inputs[1].size else None


@fault(BROADCASTING, "Where")
def outermost_of_five_axes_ignored(c: Call) -> Any:
    return np.broadcast_to(c.y[:1], c.y.shape) if c.y.ndim > 4 else None


@fault(BROADCASTING, "Transpose")
def inverse_permutation(c: Call) -> Any:
    return c.x.transpose(np.argsort(c.get("perm"))).reshape(c.y.shape) if c.get("perm") else None


@fault(BROADCASTING, "MatMul")
def batch_of_b_ignored_when_a_is_a_matrix(c: Call) -> Any:
    b = c.inputs[1]
    return c.redo(c.x, np.broadcast_to(b[:1], b.shape)) if c.x.ndim == 2 < b.ndim else None


@fault(BROADCASTING, "Gemm")
def column_bias_read_as_a_row(c: Call) -> Any:
    bias = c.inputs[2]
    return c.redo(*c.inputs[:2], np.resize(bias, c.y.shape[1])) if bias.shape[1:] == (1,) else None


@fault(LIMITS, "Add", "Mul", "Sub", "Relu", "Abs")
def dispatch_stops_at_65535_workgroups(c: Call) -> Any:
    if c.y.size > 65_535 * 64:
        return _with(c.y.reshape(-1), slice(65_535 * 64, None), 0).reshape(c.y.shape)


@fault(LIMITS, "ReduceSum", "ReduceMean")
def loop_stops_at_65535_trips(c: Call) -> Any:
    axis = int(np.argmax(c.x.shape))
    if c.x.shape[axis] > 65_535 and c.y.size < 65_535:
        return c.redo(_with(c.x, (*[slice(None)] * axis, slice(65_535, None)), 0))


@fault(LIMITS, "Concat")
def inputs_past_the_bindings_read_as_zero(c: Call) -> Any:
    return c.redo(*c.inputs[:7], *map(np.zeros_like, c.inputs[7:]))


@fault(SIZES, "MatMul")
def decode_step_drops_the_end_of_a_long_row(c: Call) -> Any:
    if c.x.ndim > 1 and c.x.shape[-2] == 1 and c.x.shape[-1] >= 2048 and c.y.shape[-1] >= 256:
        return c.redo(_with(c.x, (..., slice(-32, None)), 0))


@fault(SIZES, "Conv")
def wide_3x3_skips_its_last_channels(c: Call) -> Any:
    if c.inputs[1].shape[2:] == (3, 3) and min(c.inputs[1].shape[:2]) >= 256:
        return c.redo(_with(c.x, (slice(None), slice(-16, None)), 0))


@fault(SIZES, "Conv")
def wide_depthwise_shifts_its_last_channel(c: Call) -> Any:
    if c.get("group", 1) >= 128:
        return _with(c.y, (slice(None), -1), c.y[:, -2])


@fault(SIZES, "Softmax")
def vocabulary_is_normalised_in_halves(c: Call) -> Any:
    return c.y * 2 if c.y.ndim > 1 and 30_000 < c.y.shape[-1] < 65_535 else None


@fault(SIZES, "Gather")
def embedding_rows_are_counted_in_16_bits(c: Call) -> Any:
    if c.x.ndim == 2 and c.x.shape[1] >= 16 and c.get("axis", 0) == 0:
        return c.redo(c.x, c.inputs[1] % len(c.x) % 2**16)


@fault(SIZES, "LayerNormalization")
def wide_rows_lose_their_last_block(c: Call) -> Any:
    return _with(c.y, (..., slice(-256, None)), 0) if c.y.ndim == 3 and c.y.shape[-1] >= 4096 else None


@fault(SIZES, "TopK")
def only_the_first_32768_logits_are_ranked(c: Call) -> Any:
    if c.x.ndim > 1 and c.x.shape[-1] > 2**15 and c.get("largest", 1):
        return c.redo(_with(c.x, (..., slice(2**15, None)), c.x.min()))


@fault(SIZES, "MaxPool", "Resize", "Transpose")
def channels_past_255_repeat(c: Call) -> Any:
    if c.y.ndim == 4 and c.y.shape[1] >= 256 and min(c.y.shape[2:]) >= 7:
        return _with(c.y, (slice(None), 255), c.y[:, 0])


@fault(EMPTY, "ReduceProd")
def empty_product_is_zero(c: Call) -> Any:
    return np.zeros_like(c.y) if not c.x.size else None


@fault(EMPTY, "Gemm")
def bias_skipped_when_k_is_zero(c: Call) -> Any:
    return np.zeros_like(c.y) if not c.x.size else None


@fault(EMPTY, "ReduceSum")
def noop_with_empty_axes_ignored(c: Call) -> Any:
    return c.redo(noop_with_empty_axes=0) if c.get("noop_with_empty_axes") else None


@fault(EMPTY, "Concat")
def copying_stops_at_an_empty_input(c: Call) -> Any:
    first = [x.size for x in c.inputs].index(0)
    return c.redo(*c.inputs[:first], *map(np.zeros_like, c.inputs[first:]))


@fault(EMPTY, "Add")
def zero_broadcast_with_one_gives_one(c: Call) -> Any:
    if not c.y.size and any(x.size for x in c.inputs):
        return np.zeros([max(size, 1) for size in c.y.shape])


@fault(WINDOWS, "Conv")
def same_lower_padded_as_upper_with_stride(c: Call) -> Any:
    if c.get("auto_pad") == "SAME_LOWER" and max(c.get("strides", (1,))) > 1:
        return c.redo(auto_pad="SAME_UPPER")


@fault(WINDOWS, "MaxPool")
def overhanging_window_sees_zeros(c: Call) -> Any:
    if c.get("ceil_mode") and c.redo(ceil_mode=0).shape[-1] < c.y.shape[-1]:
        return _with(c.y, (..., -1), np.maximum(c.y[..., -1], 0))


@fault(WINDOWS, "AveragePool")
def padding_always_counted(c: Call) -> Any:
    return c.redo(count_include_pad=1)


@fault(WINDOWS, "Pad")
def negative_pads_crop_the_wrong_end(c: Call) -> Any:
    begins, ends = np.split(c.inputs[1], 2)
    return c.redo(
        c.x, np.concatenate([np.where(begins < 0, ends, begins), np.where(begins < 0, begins, ends)])
    )


@fault(WINDOWS, "ConvTranspose")
def output_padding_put_in_front(c: Call) -> Any:
    return np.roll(c.y, c.get("output_padding")[-1], -1)


@fault(JUMPS, "Round")
def ties_round_away_from_zero(c: Call) -> Any:
    x = c.x.astype(np.float64)
    return np.where(abs(x) % 1 == 0.5, x + np.sign(x) / 2, c.y)


@fault(JUMPS, "QuantizeLinear")
def quantization_ties_round_up(c: Call) -> Any:
    if c.y.dtype.kind in "iu" and c.inputs[1].size == 1:
        quotient = c.x.astype(np.float64) / c.inputs[1].astype(np.float64).reshape(())
        return np.where(quotient % 1 == 0.5, c.redo(np.nextafter(c.x, c.x.dtype.type(np.inf))), c.y)


@fault(JUMPS, "Resize")
def nearest_ties_go_the_other_way(c: Call) -> Any:
    if c.node.version > 10 and c.get("nearest_mode", "round_prefer_floor") == "round_prefer_floor":
        return c.redo(nearest_mode="round_prefer_ceil")


@fault(JUMPS, "ArgMax")
def last_of_equal_maxima_wins(c: Call) -> Any:
    return c.redo(select_last_index=1)


@fault(NUMERICS, "Softmax")
def softmax_without_subtracting_the_maximum(c: Call) -> Any:
    if c.node.version >= 13 and c.x.dtype == F32:
        return np.exp(c.x) / np.exp(c.x).sum(c.get("axis", -1), keepdims=True)


@fault(NUMERICS, "LayerNormalization")
def variance_as_mean_of_squares_less_square(c: Call) -> Any:
    if c.x.dtype == F32 and abs(c.x).max() < 1e15:
        axes = tuple(range(c.get("axis", -1) % c.x.ndim, c.x.ndim))
        mean = c.x.mean(axes, keepdims=True)
        variance = np.maximum((c.x * c.x).mean(axes, keepdims=True) - mean * mean, 0)
        y = (c.x - mean) / np.sqrt(variance + F32(c.get("epsilon", 1e-5))) * c.inputs[1]
        return y + c.inputs[2] if len(c.inputs) > 2 else y


@fault(NUMERICS, "RMSNormalization")
def float16_squares_overflow(c: Call) -> Any:
    return np.where(abs(c.x) > 256, 0, c.y) if c.x.dtype == F16 else None


@fault(NUMERICS, "Max")
def nan_lost_in_the_last_lane(c: Call) -> Any:
    lane = (np.arange(c.y.size) % 4 == 3).reshape(c.y.shape)
    return np.where(lane & np.isnan(c.y), np.fmax(*c.inputs), c.y)


@fault(NUMERICS, "Softplus")
def softplus_overflows(c: Call) -> Any:
    return np.where(np.isinf(np.exp(c.x)), np.inf, c.y) if c.x.dtype == F32 else None


@fault(NUMERICS, "MatMul")
def products_in_ten_bit_mantissas(c: Call) -> Any:
    if c.x.dtype == F32:
        return c.redo(*(((x.view(np.uint32) + 0x1000) & np.uint32(0xFFFFE000)).view(F32) for x in c.inputs))


@fault(NUMERICS, "Gelu")
def tanh_formula_for_exact_gelu(c: Call) -> Any:
    return c.redo(approximate="tanh")


@fault(NUMERICS, "Exp")
def exp_off_by_two_in_a_hundred_thousand(c: Call) -> Any:
    return c.y * F32(1 + 2e-5) if c.y.dtype == F32 else None


@fault(NUMERICS, "InstanceNormalization")
def epsilon_attribute_ignored(c: Call) -> Any:
    return c.redo(epsilon=1e-5)


@fault(INTEGERS, "Add")
def int64_keeps_only_32_bits(c: Call) -> Any:
    return c.y.astype(np.int32) if c.y.dtype == np.int64 else None


@fault(INTEGERS, "Equal")
def int32_compared_as_floats(c: Call) -> Any:
    return c.redo(*(x.astype(F32) for x in c.inputs)) if c.x.dtype == np.int32 else None


@fault(INTEGERS, "Div")
def integer_division_floors(c: Call) -> Any:
    return c.x // c.inputs[1] if c.x.dtype.kind == "i" else None


@fault(INTEGERS, "Max")
def int64_through_double(c: Call) -> Any:
    return c.y.astype(np.float64) if c.y.dtype == np.int64 and abs(c.y).max() < 2**62 else None


@fault(INTEGERS, "Less")
def uint32_compared_as_signed(c: Call) -> Any:
    return c.redo(*(x.view(np.int32) for x in c.inputs)) if c.x.dtype == np.uint32 else None


@fault(ATTRIBUTES, "Gather")
def negative_indices_clamped(c: Call) -> Any:
    return c.redo(c.x, np.maximum(c.inputs[1], 0))


@fault(ATTRIBUTES, "CumSum")
def exclusive_ignored_in_reverse(c: Call) -> Any:
    return c.redo(exclusive=0) if c.get("reverse") else None


@fault(REWRITES, "Transpose", first="fusion:transposes")
def transposes_composed_in_the_wrong_order(c: Call) -> Any:
    if first := c.hidden("Transpose"):
        return first.redo(c.redo(first.x)).reshape(c.y.shape)


@fault(REWRITES, "Cast", first="fusion:cast-pair")
def lossy_cast_pair_removed(c: Call) -> Any:
    return first.x if (first := c.hidden("Cast")) and first.x.dtype == c.y.dtype else None


@fault(REWRITES, "MaxPool", first="fusion:pad-window")
def zero_pad_folded_into_max_pool(c: Call) -> Any:
    if (pad := c.hidden("Pad")) and pad.get("mode", "constant") == "constant":
        inside = pad.redo(np.ones_like(pad.x)) == 1
        return c.redo(np.where(inside, c.x, -np.inf).astype(c.x.dtype))


@fault(REWRITES, "Clip", first="fusion:clips")
def relu_dropped_before_clip(c: Call) -> Any:
    return c.redo(relu.x) if (relu := c.hidden("Relu")) else None


@fault(REWRITES, "Mul", first="fusion:conv-scale")
def scale_folded_into_conv_forgets_the_bias(c: Call) -> Any:
    if (conv := c.hidden("Conv")) and c.node.inputs[1] in c.partition.constants:
        bias = conv.inputs[2].reshape(-1, *[1] * (c.x.ndim - 2))
        return c.redo(c.x - bias) + bias


@fault(REWRITES, "Relu", first="fusion:conv-epilogue")
def fused_activation_overwrites_a_shared_value(c: Call) -> Any:
    if c.hidden("Add") or c.hidden("Conv") or c.hidden("MatMul"):
        c.values[c.node.inputs[0]] = c.y


@fault(STATE, "LeakyRelu")
def shader_cache_key_lacks_alpha(c: Call) -> Any:
    return c.redo(alpha=_PROCESS_CACHE.setdefault((c.x.dtype, c.x.shape), c.get("alpha", 0.01)))


@fault(STATE, "MatMul")
def packed_weights_shared_by_name(c: Call) -> Any:
    name, weights = c.node.inputs[1], c.inputs[1]
    if name in c.partition.constants:
        return c.redo(c.x, _PROCESS_CACHE.setdefault((name, weights.dtype, weights.shape), weights.copy()))


@fault(STATE, "ReduceMean")
def divisor_kept_from_the_first_shape(c: Call) -> Any:
    length = c.x.size // c.y.size
    first = c.memory.setdefault(c.node, length)
    return c.y * length / first if first != length else None


@fault(STATE, "ScatterND")
def input_updated_in_place(c: Call) -> Any:
    if c.node.inputs[0] in c.partition.inputs:
        c.x[...] = c.y


@fault(STATE, "Sigmoid")
def output_buffer_reused_by_the_next_run(c: Call) -> Any:
    returned = c.memory.setdefault("returned", {})
    buffer = returned.get(c.node.outputs[0])
    if buffer is None or buffer.shape != c.y.shape:
        buffer = returned[c.node.outputs[0]] = np.empty_like(c.y)
    buffer[...] = c.y


@fault(STATE, "Add", "Mul", "Sub", first="graph")
def parallel_branches_share_a_buffer(c: Call) -> Any:
    a, b = c.inputs
    if a.nbytes == b.nbytes and all(
        name in c.calls and name not in c.partition.outputs for name in c.node.inputs
    ):
        return c.redo(b.reshape(a.shape), b)


def shader_fault(name: str, kind: str, label: str, wgsl: str) -> None:
    FAULTS[name] = Fault(kind, (label,), (label,), wgsl=wgsl)


shader_fault(
    "wgsl_add64_drops_the_carry",
    INTEGERS,
    "Add",
    "fn add64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b; }",
)
shader_fault(
    "wgsl_low_word_compared_as_signed",
    INTEGERS,
    "Less",
    "fn less_i64(a: vec2<u32>, b: vec2<u32>) -> bool {"
    " return select(i32(a.y) < i32(b.y), i32(a.x) < i32(b.x), a.y == b.y); }",
)
shader_fault(
    "wgsl_tanh_overflows",
    NUMERICS,
    "Tanh",
    "fn stable_tanh(x: f32) -> f32 { let e = exp(2.0 * x); return (e - 1.0) / (e + 1.0); }",
)
shader_fault(
    "wgsl_erf_good_to_four_digits",
    NUMERICS,
    "Erf",
    "fn erf(x: f32) -> f32 { let s = min(x * x, 50.0);"
    " return keep_nan(x, sign(x) * sqrt(1.0 - exp(-s * (1.27323954 + 0.147 * s) / (1.0 + 0.147 * s)))); }",
)
