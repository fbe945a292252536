"""Schemas of the onnxruntime operators that published language models and compiled models use.

They stay out of ONNX's global registry, so importing the editor changes nothing for other libraries.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import onnx
from onnx.defs import OpSchema

from modeleditor._formulas.registry import ALL_FLOATS, FLOATS, MICROSOFT, Formula, formulas

_Option = OpSchema.FormalParameterOption
_OPTIONS = {"?": _Option.Optional, "*": _Option.Variadic}
_INT, _FLOAT, _STRING = OpSchema.AttrType.INT, OpSchema.AttrType.FLOAT, OpSchema.AttrType.STRING
_REQUIRED_INT = inspect.Parameter("required", inspect.Parameter.KEYWORD_ONLY, annotation="int")
_ANNOTATIONS: dict[str, Any] = {
    "int": _INT,
    "float": _FLOAT,
    "str": _STRING,
    "Sequence[int]": OpSchema.AttrType.INTS,
    "Sequence[float]": OpSchema.AttrType.FLOATS,
    "Sequence[str]": OpSchema.AttrType.STRINGS,
}


def _parameters(text: str, min_arity: int) -> list[OpSchema.FormalParameter]:
    """Read "name:T" items, where a final ? marks an optional one and * a variadic one."""
    parameters = []
    for item in text.split():
        name, variable = item.rstrip("?*").split(":")
        option = _OPTIONS.get(item[-1], _Option.Single)
        variadic = option == _Option.Variadic
        parameters.append(
            OpSchema.FormalParameter(
                name, variable, param_option=option, is_homogeneous=not variadic, min_arity=min_arity
            )
        )
    return parameters


def _attribute(name: str, default: Any) -> OpSchema.Attribute:
    if isinstance(default, inspect.Parameter):
        kind = _ANNOTATIONS[default.annotation.removesuffix(" | None")]
        if default.default in (None, default.empty):
            return OpSchema.Attribute(name, kind, required=default.default is not None)
        return OpSchema.Attribute(
            name, onnx.helper.make_attribute(name, default.default, attr_type=kind.value)
        )
    if isinstance(default, OpSchema.AttrType):
        return OpSchema.Attribute(name, default, required=False)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, default))


def _schema(
    name: str,
    doc: str,
    inputs: str,
    outputs: str,
    types: dict[str, str],
    /,
    domain: str = MICROSOFT,
    **attributes: Any,
) -> OpSchema:
    return OpSchema(
        name,
        domain,
        1,
        doc,
        inputs=_parameters(inputs, min_arity=0),
        outputs=_parameters(outputs, min_arity=1),
        type_constraints=[(key, [f"tensor({t})" for t in names.split()], "") for key, names in types.items()],
        attributes=[_attribute(key, default) for key, default in attributes.items()],
    )


def _schema_of(domain: str, name: str, formula: Formula) -> OpSchema:
    attributes = {key: keyword for key, keyword in formula.keywords.items() if key != "outputs"}
    doc = inspect.getdoc(formula.write) or ""
    return _schema(name, doc, formula.inputs, formula.outputs, dict(formula.types), domain, **attributes)


def _attention() -> list[OpSchema]:
    return [
        _schema(
            "GroupQueryAttention",
            "Causal attention in which groups of query heads share a key head, with a key-value cache.",
            "query:T key:T? value:T? past_key:T_CACHE? past_value:T_CACHE? seqlens_k:M "
            "total_sequence_length:M cos_cache:T? sin_cache:T? position_ids:tensor(int64)? attention_bias:T? "
            "head_sink:T? k_scale:T_KV_SCALE? v_scale:T_KV_SCALE? q_norm_weight:T? k_norm_weight:T? "
            "query_seqlens:M?",
            "output:T present_key:T_CACHE? present_value:T_CACHE? output_qk:T?",
            {
                "T": FLOATS,
                "T_CACHE": f"{FLOATS} uint8 int8 float8e4m3fn",
                "T_KV_SCALE": "float",
                "M": "int32",
            },
            num_heads=_REQUIRED_INT,
            kv_num_heads=_REQUIRED_INT,
            scale=_FLOAT,
            softcap=_FLOAT,
            causal=1,
            local_window_size=-1,
            sliding_window_cache=0,
            do_rotary=_INT,
            rotary_interleaved=_INT,
            smooth_softmax=-1,
            qk_output=0,
            qk_norm_epsilon=1e-6,
            q_norm_epsilon=_FLOAT,
            k_norm_epsilon=_FLOAT,
            k_quant_type="NONE",
            v_quant_type="NONE",
            kv_cache_bit_width=_INT,
        ),
        _schema(
            "MultiHeadAttention",
            "Attention over projected queries, keys and values, with an optional mask, bias and cache.",
            "query:T key:T? value:T? bias:T? key_padding_mask:M? attention_bias:T? past_key:T? past_value:T? "
            "past_sequence_length:M? cache_indirection:M?",
            "output:T present_key:T? present_value:T? qk:QK?",
            {"T": FLOATS, "QK": FLOATS, "M": "int32"},
            num_heads=_REQUIRED_INT,
            scale=_FLOAT,
            mask_filter_value=_FLOAT,
            unidirectional=0,
        ),
        _schema(
            "RotaryEmbedding",
            "Rotates pairs of features by angles that depend on the token's position.",
            "input:T position_ids:M cos_cache:T sin_cache:T",
            "output:T",
            {"T": FLOATS, "M": "int64"},
            interleaved=_INT,
            num_heads=_INT,
            rotary_embedding_dim=_INT,
            is_packed_batching=_INT,
            scale=_FLOAT,
        ),
    ]


def _quantized() -> list[OpSchema]:
    narrow = "int4 uint4 uint8 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1"
    return [
        _schema(
            "MatMulNBits",
            "Multiplies A by a [K, N] matrix that is quantised in blocks along K.",
            "A:T1 B:T2 scales:T1 zero_points:T3? g_idx:T4? bias:T1?",
            "Y:T1",
            {"T1": FLOATS, "T2": "uint8", "T3": f"uint8 {FLOATS}", "T4": "int32"},
            K=_REQUIRED_INT,
            N=_REQUIRED_INT,
            block_size=_REQUIRED_INT,
            bits=4,
            accuracy_level=0,
            weight_prepacked=0,
        ),
        _schema(
            "GatherBlockQuantized",
            "Gathers from a table that is quantised in blocks, and dequantises the result.",
            "data:T1 indices:Tind scales:T2 zero_points:T1?",
            "output:T2",
            {"T1": narrow, "T2": FLOATS, "Tind": "int32 int64"},
            gather_axis=0,
            quantize_axis=1,
            block_size=128,
            bits=4,
        ),
        _schema(
            "DynamicQuantizeLSTM",
            "LSTM with transposed 8-bit weights, which quantises its input and its state as it goes.",
            "X:T W:T2 R:T2 B:T? sequence_lens:T1? initial_h:T? initial_c:T? P:T? "
            "W_scale:T W_zero_point:T2 R_scale:T R_zero_point:T2",
            "Y:T? Y_h:T? Y_c:T?",
            {"T": "float", "T1": "int32", "T2": "uint8 int8"},
            activations=OpSchema.AttrType.STRINGS,
            activation_alpha=OpSchema.AttrType.FLOATS,
            activation_beta=OpSchema.AttrType.FLOATS,
            clip=_FLOAT,
            direction="forward",
            hidden_size=_INT,
            input_forget=0,
        ),
    ]


def _normalizations() -> list[OpSchema]:
    skip_outputs = "output:T mean:U? inv_std_var:U? input_skip_bias_sum:T?"
    return [
        _schema(
            "SkipLayerNormalization",
            "Layer normalisation of input + skip + bias over the last axis.",
            "input:T skip:T gamma:T beta:T? bias:T?",
            skip_outputs,
            {"T": FLOATS, "U": "float"},
            epsilon=1e-12,
        ),
        _schema(
            "SkipSimplifiedLayerNormalization",
            "Root-mean-square normalisation of input + skip + bias over the last axis.",
            "input:T skip:T gamma:T bias:T?",
            skip_outputs,
            {"T": FLOATS, "U": "float"},
            epsilon=1e-12,
        ),
        _schema(
            "SimplifiedLayerNormalization",
            "Root-mean-square normalisation: onnxruntime's forerunner of RMSNormalization.",
            "X:T scale:V",
            "Y:V inv_std_var:U?",
            {"T": ALL_FLOATS, "V": ALL_FLOATS, "U": "float double"},
            domain="",
            axis=-1,
            epsilon=1e-5,
            stash_type=1,
        ),
    ]


def _text() -> list[OpSchema]:
    return [
        _schema(
            "Tokenizer",
            "Splits strings at separators, or into the matches of an expression, and pads the rows.",
            "X:T",
            "Y:T",
            {"T": "string"},
            mark=_REQUIRED_INT,
            mincharnum=_REQUIRED_INT,
            pad_value=_REQUIRED_INT.replace(annotation="str"),
            separators=OpSchema.AttrType.STRINGS,
            tokenexp=_STRING,
        ),
        _schema(
            "MurmurHash3",
            "The 32-bit hash of each element's bytes.",
            "X:T1",
            "Y:T2",
            {"T1": "uint32 int32 uint64 int64 float double string", "T2": "uint32 int32"},
            seed=0,
            positive=1,
        ),
    ]


@functools.cache
def contrib_schemas() -> dict[tuple[str, str], OpSchema]:
    floats = {"T": ALL_FLOATS}
    schemas = [
        *(_schema_of(*key, formula) for key, formula in formulas().items()),
        *_attention(),
        *_quantized(),
        *_normalizations(),
        *_text(),
        _schema("Gelu", "The Gaussian error linear unit.", "X:T", "Y:T", floats),
        _schema("FastGelu", "The tanh approximation of Gelu(X + bias).", "X:T bias:T?", "Y:T", floats),
        _schema("BiasGelu", "Gelu(A + B), where B is a bias along the last axis.", "A:T B:T", "C:T", floats),
        _schema("QuickGelu", "X * Sigmoid(alpha * X).", "X:T", "Y:T", floats, alpha=1.702),
        _schema(
            "EPContext",
            "Stands for a part of a model that a provider has compiled.",
            "inputs:T*",
            "outputs:T*",
            {"T": f"bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 {ALL_FLOATS}"},
            main_context=1,
            embed_mode=1,
            max_size=0,
            ep_cache_context=_STRING,
            source=_STRING,
            partition_name=_STRING,
            ep_sdk_version=_STRING,
            hardware_architecture=_STRING,
            onnx_model_filename=_STRING,
            notes=_STRING,
        ),
    ]
    return {(schema.domain, schema.name): schema for schema in schemas}
