"""Telling a slip of the keyboard from the name of an operator that we have no schema for."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable

from modeleditor._formulas.registry import MICROSOFT
from modeleditor._graph.schemas import operator_names

KNOWN_DOMAINS = ("", "ai.onnx.ml", MICROSOFT, "ai.onnx.preview", "ai.onnx.preview.training")
_LONG_NAME = 6  # shorter ones, such as Selu and SiLU, can be one letter apart and both be meant
# What onnxruntime 1.32 registers. Other builds have more, so a name is not wrong just for being absent here.
_MICROSOFT_OPERATORS = """
Attention AttnLSTM BeamSearch BiasAdd BiasDropout BiasGelu BiasSoftmax BiasSplitGelu BifurcationDetector
BitmaskBiasDropout BitmaskDropout BranchwiseRMSNorm CDist CausalConvWithState ComplexMul ComplexMulConj
ConvStateReplay ConvTransposeWithDynamicPads CropAndResize DecoderAttention DecoderMaskedMultiHeadAttention
DecoderMaskedSelfAttention DequantizeBFP DequantizeLinear DequantizeWithOrder DynamicQuantizeLSTM
DynamicQuantizeMatMul DynamicSparseAttention DynamicTimeWarping EPContext EmbedLayerNormalization EngramGate
ExpandDims FastGelu FusedConv FusedGemm FusedMatMul FusedMatMulActivation GatedAdd GatedDeltaNet
GatedDeltaNetStateReplay GatedRMSNorm GatedRelativePositionBias GatherBlockQuantized GatherND GatherPacked
Gelu GemmFastGelu GemmFloat8 GemmaRotaryEmbedding GreedySearch GridSample GroupNorm GroupQueryAttention
HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix Inverse Irfft IsAllFinite
LinearAttention LinearAttentionGate LongformerAttention MRotaryEmbedding Mamba2Verify
MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight MatMulBnb4 MatMulFpQ4 MatMulInteger16
MatMulIntegerToFloat MatMulNBits MatMulNBitsMlp MatMulNBitsQLoRA MatMulNBitsQkv MatMulPacked MaxpoolWithMask
MoE MoEGroupRouter MoEPacked MulInteger MultiHeadAttention MurmurHash3 NGramHashMapping NGramRepeatBlock
NhwcConv NhwcFusedConv NhwcMaxPool PackedAttention PackedMultiHeadAttention PackedSparseAttentionIndexer
PackedSparseAttentionIndexerMerge Pad PagedAttention QAttention QEmbedLayerNormalization QGemm QLinearAdd
QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QMoE QOrderedAttention QOrderedGelu
QOrderedLayerNormalization QOrderedLongformerAttention QOrderedMatMul QuantizeBFP QuantizeLinear
QuantizeWithOrder QuickGelu RMSNormRotary Range ReduceSumInteger RelativePositionBias RemovePadding
RestorePadding Rfft RotaryEmbedding RouterGateUpProj SampleOp Sampling ScaledSiLU SkipGroupNorm
SkipLayerNormalization SkipSimplifiedLayerNormalization Snpe SparseAttention SparseAttentionIndexer
SparsePagedAttention SparseToDenseMatMul SpeculativePrefixCommit SwiGLU Tokenizer TorchEmbedding
TransposeMatMul Trilu UnfoldTensor Unique VarlenCausalConvWithState VarlenNGramHashMapping WhisperBeamSearch
WordConvEmbedding
"""


@functools.cache
def known_operators(domain: str) -> list[str]:
    extra = _MICROSOFT_OPERATORS.split() if domain == MICROSOFT else []
    return sorted({*operator_names(domain), *extra})


def plain_misspelling(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is all but certain to mean, unless it is one itself."""
    choices = list(choices)
    if name in choices:
        return None
    slips = [choice for choice in choices if _is_slip(name.lower(), choice.lower())]
    return max(slips, key=lambda choice: _likeness(name.lower(), choice.lower()), default=None)


def misspelt_operator(op_type: str, domain: str | None) -> str | None:
    """The operator that was meant. None for `domain` stands for all that we know."""
    if domain == MICROSOFT and (in_full := f"{op_type}alization") in known_operators(domain):
        return in_full  # SkipLayerNorm; in the default domain, LayerNorm is a common name for a plugin
    domains = KNOWN_DOMAINS if domain is None else [domain]
    return plain_misspelling(op_type, (name for each in domains for name in known_operators(each)))


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()


def _is_slip(typed: str, meant: str) -> bool:
    if abs(len(typed) - len(meant)) > 2 or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False  # another number is another operator, as in MatMulBnb4
    if len(typed) == len(meant):
        wrong = [index for index, (a, b) in enumerate(zip(typed, meant, strict=True)) if a != b]
        is_swap = len(wrong) == 2 and wrong[1] == wrong[0] + 1 and sorted(typed) == sorted(meant)
        if not wrong or is_swap or (len(wrong) == 1 and len(meant) >= _LONG_NAME):
            return True
    shorter, longer = sorted((typed, meant), key=len)
    # A letter in front makes another operator, as in QGemm and PRelu.
    if len(shorter) >= 3 and any(longer[:i] + longer[i + 1 :] == shorter for i in range(1, len(longer))):
        return True
    return len(meant) >= 2 * _LONG_NAME and typed[0] == meant[0] and _likeness(typed, meant) >= 0.9
