"""The axes of an operator's inputs that must have one size, where inference does not check that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir

Tie = tuple[int, int, Any, bool]  # an input, its axis, a label, and whether a size of 1 broadcasts there

RIGID = "!"

# A word for each input, and in it a letter for each axis: from the front, or after "<" up to the back.
# A capital may broadcast, a dot is free, and "!" has its size from an attribute or the operator itself.
# Only axes that agreed at the old size are held to agree.
_SCALED = "<abcdefgh <ABCDEFGH <ABCDEFGH"
_PATTERNS = {
    **dict.fromkeys(("PRelu", "LayerNormalization", "RMSNormalization"), _SCALED),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization", "GroupNormalization"), ".c c c c c"),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), "ncdefgh ndefgh c"),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), "<bsh <Bsh h h h"),
    **dict.fromkeys(("FastGelu", "BiasGelu"), "<h h"),
    **dict.fromkeys(("SwiGLU", "GeGLU", "MaxUnpool"), "abcdefgh abcdefgh"),
    **dict.fromkeys(("DFT", "STFT", "ZipMap", "Unpack"), "<!"),
    "SimplifiedLayerNormalization": _SCALED,
    "Det": "<ss",
    "GridSample": "n n<!",
    "AffineGrid": ".!!",
    "Resize": ". ! ! !",
    "NonMaxSuppression": "bs! b.s ! ! !",
    "RoiAlign": ". r! r",
    "MaxRoiPool": ". .!",
    "Attention": "b<qd bg<kd bg<ke <B.QK bgpd bgpe b",
    "MultiHeadAttention": "bq<! bk<! bk<! ! bk B!qk b!p! b!p!",
    "GroupQueryAttention": "bq! bq! bq! b!p! b!p! b . .! .! bq B!q !",
    "RotaryEmbedding": "b<s! B<s! B<s! Bs",
    "com.microsoft.RotaryEmbedding": "b<s! Bs .! .!",
    "LinearAttention": "bt! bt! bt! b!!! bt! bt!",
    "CausalConvWithState": "bc c!! c bc!",
    "TensorScatter": "b b b",
    "GroupedMatMul": "m . m",
    "MatMulNBits": "<! !!! !! !! ! !",
    "GatherBlockQuantized": "!!!!!! . !!!!!! !!!!!!",
    "FeatureVectorizer": "n! " * 64,
}


def ties(node: ir.Node, ranks: Sequence[int]) -> Iterator[Tie]:
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    if node.op_type == "Einsum":
        yield from _einsum(attributes.get("equation", ""), ranks)
        return
    for index, (word, rank) in enumerate(zip(_pattern(node, attributes, ranks).split(), ranks, strict=False)):
        front, _, back = word.partition("<")
        for axis, letter in (*enumerate(front), *enumerate(back, rank - len(back))):
            if 0 <= axis < rank and letter != ".":
                yield index, axis, letter.lower(), letter.isupper()


def _pattern(node: ir.Node, attributes: dict[str, Any], ranks: Sequence[int]) -> str:
    letters, rank = "abcdefghijklmnop", max(ranks[0], 1)
    match node.op_type:
        case "RNN" | "GRU" | "LSTM":
            batch, state = ("b.i", "b!!") if attributes.get("layout") else (".bi", "!b!")
            return f"{batch} !!i !!! !! b {state} {state} !!"
        case "Conv" | "ConvInteger" | "QLinearConv" | "ConvTranspose" | "DeformConv":
            channels = RIGID if attributes.get("group", 1) > 1 else "c"
            kernel = RIGID * rank if "kernel_shape" in attributes or node.op_type == "DeformConv" else ""
            return {
                "ConvTranspose": f".c cm{kernel} m",
                "QLinearConv": f".{channels} . . m{channels}{kernel} M M . . m",
                "ConvInteger": f".{channels} m{channels}{kernel} . M",
                "DeformConv": f"n{channels}hw m{channels}{kernel} n!hw m n!hw",
            }.get(node.op_type, f".{channels} m{channels}{kernel} m")
        case "ReverseSequence":
            return "." * attributes.get("batch_axis", 1) + "b b"
        case "Compress" if "axis" in attributes:
            return "." * (attributes["axis"] % rank) + "a a"
        case "QuantizeLinear" | "DequantizeLinear":
            axis = attributes.get("axis", 1) % rank
            if attributes.get("block_size"):
                return f"{letters[:axis]}!{letters[axis + 1 :]} " * 3
            return "." * axis + "a A A"
        case "GatherElements" | "ScatterElements" | "Scatter":
            axis = attributes.get("axis", 0) % rank
            return f"{letters[:axis]}.{letters[axis + 1 :]} {letters} {letters}"
        case "GatherND":
            return f"{letters[: attributes.get('batch_dims', 0)]}. " * 2
        case "ScatterND" if len(ranks) == 3 and ranks[1]:
            listed = letters[: ranks[1] - 1]
            sliced = "qrstuvwxyz"[: max(ranks[2] - len(listed), 0)]
            return f"<{sliced} {listed}! {listed}<{sliced}"
        case "RotaryEmbedding" if not node.domain and len(ranks) > 3 and ranks[3]:
            return "b<s! .! .! Bs"  # the tables are indexed by position
    return _PATTERNS.get(f"{node.domain}.{node.op_type}") or _PATTERNS.get(node.op_type, "")


def _einsum(equation: str, ranks: Sequence[int]) -> Iterator[Tie]:
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for index, (term, rank) in enumerate(zip(terms, ranks, strict=False)):
        front, _, back = term.partition("...")
        labels = [*front, *range(len(front) + len(back) - rank, 0), *back]
        if len(labels) == rank:
            yield from ((index, axis, label, True) for axis, label in enumerate(labels))
