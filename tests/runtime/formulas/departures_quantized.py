"""Where onnxruntime's kernels of the quantised, fused and text operators depart from its schemas."""

import onnx


def inputs_of(case):
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
    return [(arrays | case.feeds).get(name) for name in case.model.graph.node[0].input]


def attribute(case, name, default=None):
    found = (onnx.helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute if a.name == name)
    return next(found, default)


def any_of(*departures):
    return lambda case: next(filter(None, (departure(case) for departure in departures)), None)


def four_bits(case):
    return any(x is not None and "int4" in x.dtype.name for x in inputs_of(case)) and (
        "its Python API takes and gives no 4-bit arrays"
    )


def omitted_zero_point(count):
    def departure(case):
        given = [x for x in inputs_of(case) if x is not None]
        return len(given) < count and "it refuses an omitted zero point, or crashes"

    return departure


def vector_of_one(*positions):
    return lambda case: any(inputs_of(case)[at].ndim for at in positions) and "it takes only scalars"


def empty_sum(case):
    return inputs_of(case)[0].size == 0 and "after a sum of no terms, the result is left unwritten"


def saturating_pairs(position):
    def departure(case):
        b = inputs_of(case)[position]
        is_wide = b.dtype == "int8" and abs(b.astype(int)).max(initial=0) > 64
        return is_wide and "on x86 without VNNI, pairs of products saturate at 16 bits"

    return departure


def transposed_vector(case):
    flags = attribute(case, "transA"), attribute(case, "transB")
    return any(flags) and any(x.ndim == 1 for x in inputs_of(case)) and "beside a vector, it misreads trans"


def dilated_and_padded(case):
    is_same = attribute(case, "auto_pad", b"").startswith(b"SAME")
    return is_same and attribute(case, "dilations") and "it refuses dilations with automatic padding"


def overhanging_window(case):
    is_counted = attribute(case, "count_include_pad") or attribute(case, "auto_pad")
    return attribute(case, "ceil_mode") and is_counted and "it counts the overhang, unlike its AveragePool"


def partly_fed_parameters(case):
    fed = {at for at, name in enumerate(case.model.graph.node[0].input) if name in case.feeds}
    return fed & {2, 3, 5, 6} and not fed & {7, 8} and "it crashes if the result's scale alone is constant"


def other_gate_layout(case):
    if attribute(case, "activation_type") in (b"geglu", b"relu2"):
        return "only its CUDA kernel has this activation"
    is_other = attribute(case, "activation_type") == b"swiglu" and attribute(case, "swiglu_fusion") != 1
    return is_other and "its CPU kernel takes only interleaved gates"


def unnormalised_routes(case):
    return not attribute(case, "normalize_routing_weights") and "its CPU kernel always normalises"


def quantised_activations(case):
    is_blocked = attribute(case, "block_size") and attribute(case, "expert_weight_bits", 4) != 4
    return is_blocked and "beside blocks of 2 or 8 bits, it rounds the activations to 8 bits"


BINARY = any_of(omitted_zero_point(8), vector_of_one(1, 4, 6))
DEPARTURES = {
    "QuantizeLinear": four_bits,
    "DequantizeLinear": four_bits,
    "QLinearAdd": BINARY,
    "QLinearMul": BINARY,
    "QLinearSigmoid": omitted_zero_point(5),
    "QLinearLeakyRelu": omitted_zero_point(5),
    "QLinearAveragePool": any_of(omitted_zero_point(5), vector_of_one(1, 3), overhanging_window),
    "QLinearWhere": partly_fed_parameters,
    "QGemm": any_of(empty_sum, saturating_pairs(3)),
    "MatMulIntegerToFloat": any_of(empty_sum, saturating_pairs(1)),
    "DynamicQuantizeMatMul": any_of(empty_sum, saturating_pairs(1)),
    "MatMulBnb4": lambda case: attribute(case, "transB") == 0 and "its CPU kernel ignores transB",
    "MoE": other_gate_layout,
    "QMoE": any_of(other_gate_layout, unnormalised_routes, quantised_activations),
    "FusedConv": dilated_and_padded,
    "FusedMatMul": transposed_vector,
    "Tokenizer": lambda case: inputs_of(case)[0].size == 0 and "an empty input gains no axis",
}
