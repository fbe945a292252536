"""The axes along which an operator treats every position apart from the others, and alike."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._editing.sizes.batching.sample import ONE, Sample

Labels = Mapping[int, Hashable]  # by axis


class Passage(NamedTuple):
    """Axes with one label correspond. A batch can lie only on a label that every output has."""

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    broadcasting: Collection[int] = ()  # the inputs in which a size of 1 stretches


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ELEMENTWISE = _names(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Bernoulli BiasGelu Binarizer BitCast BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh Div Dropout Elu
    Equal Erf Exp FastGelu Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN
    LabelEncoder LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu QuickGelu
    RandomNormalLike RandomUniformLike Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt StringConcat Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor"""
)
# How many inputs have the batch first. So have all outputs.
_BATCH_FIRST = {
    **dict.fromkeys(
        _names(
            """AveragePool BatchNormalization Col2Im Conv ConvInteger ConvTranspose DepthToSpace FusedConv
            GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool
            LRN MaxPool Multinomial QLinearConv SpaceToDepth STFT Imputer LinearClassifier
            LinearRegressor Normalizer Scaler SVMClassifier SVMRegressor TreeEnsemble
            TreeEnsembleClassifier TreeEnsembleRegressor"""
        ),
        1,
    ),
    "GridSample": 2,
    "AffineGrid": 1,
}
_NORMALIZATIONS = _names("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
_SOFTMAXES = _names("Softmax LogSoftmax Hardmax")


class Reading:
    """A node's attributes and constant operands, wherever its opset keeps them."""

    def __init__(self, node: ir.Node, sample: Sample) -> None:
        self.node, self.sample = node, sample
        self.inputs = sample.operands(node)
        self.ranks = [len(sample.sizes(value)) if value else 0 for value in self.inputs]
        self.rank = self.ranks[0] if self.ranks else 0
        self.result_rank = len(sample.sizes(node.outputs[0]))
        self.opset = sample.stage.model.opset_imports.get("", 0)

    def input(self, index: int) -> ir.Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def axis(self, default: int) -> int:
        return self.attribute("axis", default) % max(self.rank, 1)

    def numbers(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """None if only a run shows them."""
        value = self.input(index)
        return self.attribute(attribute, default) if value is None else self.sample.elements(value)

    def axes(self, index: int, default: Sequence[int]) -> list[int] | None:
        axes = self.numbers(index, "axes", default)
        return None if axes is None else [axis % max(self.rank, 1) for axis in axes]

    def along(self, mixed: Collection[int] | None, inputs: int = 1) -> Passage:
        """For an operator that keeps the rank. None stands for axes that are not known."""
        labels = {axis: axis for axis in range(self.rank) if mixed is not None and axis not in mixed}
        return Passage([labels] * inputs, [labels] * len(self.node.outputs))


def _from_the_back(rank: int, spared: int = 0) -> dict[int, Hashable]:
    return {axis: axis - rank for axis in range(rank - spared)}


def _word(letters: Sequence[Hashable]) -> dict[int, Hashable]:
    return {axis: letter for axis, letter in enumerate(letters) if letter != "."}


def _words(inputs: str, outputs: str, broadcasting: Collection[int] = ()) -> Passage:
    return Passage([*map(_word, inputs.split())], [*map(_word, outputs.split())], broadcasting)


def passage(at: Reading) -> Passage | None:
    name, rank, count = at.node.op_type, at.rank, len(at.node.outputs)
    if name in _ELEMENTWISE or name in _NORMALIZATIONS:
        spared = rank - at.axis(-1) if name in _NORMALIZATIONS else 0
        labels = [_from_the_back(own, spared) for own in at.ranks]
        if name in ("Clip", "Dropout", "BiasGelu", "FastGelu") or at.attribute("broadcast"):
            del labels[1:]  # these have a shape of their own
        first = int(name == "PRelu" or name in _NORMALIZATIONS)
        if at.opset < (8 if name in ("Max", "Min", "Sum", "Mean") else 7):
            first = len(labels)
        return Passage(labels, [_from_the_back(at.result_rank, spared)] * count, range(first, len(labels)))
    if name in _BATCH_FIRST:
        # MaxPool's indices count through the batch, and a BatchNormalization that trains takes its mean.
        has_more = name in ("MaxPool", "BatchNormalization") and any(v.name for v in at.node.outputs[1:])
        mixes = has_more or at.attribute("training_mode") or rank < 2
        return at.along(None if mixes else range(1, rank), _BATCH_FIRST[name])
    if name in _SOFTMAXES:
        return at.along([at.axis(-1)] if at.opset >= 13 else range(at.axis(1), rank))
    if name.startswith("Reduce") or name in ("ArgMax", "ArgMin"):
        return _reduction(at)
    match name:
        case "Transpose":
            return Passage([_word(range(rank))], [_word(at.attribute("perm", range(rank)[::-1]))])
        case "Concat":
            return at.along([at.axis(1)], len(at.inputs))
        case "Split" | "SplitToSequence":
            parts = at.along([at.axis(0)])
            return parts if at.result_rank == rank else Passage(parts.inputs, [_word([*parts.inputs[0]])])
        case "SequenceConstruct" | "SequenceAt":
            return at.along([], 1 if name == "SequenceAt" else len(at.inputs))
        case "ConcatFromSequence" if at.attribute("new_axis"):
            return _with_new_axis(rank, at.attribute("axis"))
        case "ConcatFromSequence":
            return at.along([at.axis(0)])
        case "TopK" | "LpNormalization":
            return at.along([at.axis(-1)])
        case "CumSum" | "CumProd":
            return at.along(at.axes(1, ()))
        case "MeanVarianceNormalization":
            return at.along(at.axes(1, (0, 2, 3)))
        case "Trilu" | "Det":
            return at.along([rank - 2, rank - 1])
        case "DFT":
            return at.along(_dft_axes(at))
        case "Pad":
            return at.along(_padded_axes(at))
        case "QuantizeLinear" | "DequantizeLinear" if not at.attribute("block_size"):
            scale = at.input(1)
            return at.along([at.axis(1)] if scale and set(at.sample.sizes(scale)) - {ONE} else [])
        case "ScatterElements" | "Scatter":
            return at.along([at.axis(0)], 3)
        case "GatherElements":
            return Passage([at.along([at.axis(0)]).inputs[0], _word(range(rank))], [_word(range(rank))])
        case "Gather":
            axis, indices = at.axis(0), range(rank, rank + at.ranks[1])
            before, after = range(axis), range(axis + 1, rank)
            return Passage(
                [_word([*before, ".", *after]), _word(indices)], [_word([*before, *indices, *after])]
            )
        case "GatherND":
            return _gather_nd(at)
        case "OneHot":
            return _with_new_axis(rank, at.attribute("axis", -1))
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return _matmul(at)
        case "MatMulNBits":
            return at.along([rank - 1])
        case "Gemm":
            left, right = ".m" if at.attribute("transA") else "m.", "n." if at.attribute("transB") else ".n"
            return _words(f"{left} {right} {'mn'[2 - at.ranks[2] :] if at.input(2) else ''}", "mn", [2])
        case "Einsum":
            return _einsum(at)
        case "RNN" | "GRU" | "LSTM" if at.attribute("layout"):
            return _words("b . . . b b b", "b b b")
        case "RNN" | "GRU" | "LSTM":
            return _words(".b . . . b .b .b", "..b .b .b")
        case "DeformConv":
            return _words("b . b . b", "b")
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" if at.attribute("reduction") == "none":
            return _words("b b", "b b")
        case "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" if at.ranks[1] == rank:
            return _words("b b", "b b b b")
        case "ReverseSequence":
            word = "." * at.attribute("batch_axis", 1) + "b"
            return _words(f"{word} b", word)
        case "Attention" if not at.node.domain:
            return _words(f"b b b {'b' if at.ranks[3:4] == [4] else '.'} b b b", "b b b b", [3])
        case "RotaryEmbedding" if not at.node.domain:
            return _words("b . . b" if at.input(3) else "b b b", "b")
    return None


def _with_new_axis(rank: int, axis: int) -> Passage:
    axis %= rank + 1
    return Passage([_word(range(rank))], [_word([*range(axis), ".", *range(axis, rank)])])


def _reduction(at: Reading) -> Passage:
    axes = [at.axis(0)] if at.node.op_type.startswith("Arg") else at.axes(1, ())
    if axes == [] and not at.attribute("noop_with_empty_axes"):
        axes = None
    kept = at.along(axes)
    return kept if at.attribute("keepdims", 1) else Passage(kept.inputs, [_word([*kept.inputs[0]])])


def _dft_axes(at: Reading) -> list[int] | None:
    given = at.numbers(2, "", [at.attribute("axis", -2 if at.opset >= 20 else 1)])
    return given and [given[0] % at.rank, at.rank - 1]


def _padded_axes(at: Reading) -> list[int] | None:
    axes, given = at.axes(3, range(at.rank)), at.input(1)
    trials = [fact.elements for fact in at.sample.facts(given)] if given else [at.attribute("pads")]
    if axes is None or None in trials:
        return axes
    return [axis for index, axis in enumerate(axes) if any(any(p[index :: len(axes)]) for p in trials if p)]


def _gather_nd(at: Reading) -> Passage | None:
    assert at.inputs[1] is not None
    shared, depth = at.attribute("batch_dims", 0), at.sample.sizes(at.inputs[1])[-1].fixed
    if depth is None:
        return None
    listed, rest = range(at.ranks[1] - 1), range(shared + depth - at.rank, 0)
    return Passage([_word([*range(shared), *"." * depth, *rest]), _word(listed)], [_word([*listed, *rest])])


def _matmul(at: Reading) -> Passage:
    second = 3 if at.node.op_type == "QLinearMatMul" else 1
    left, right = at.rank, at.ranks[second]
    words = [[*range(2 - left, 0), *"m" * (left > 1)], [*range(2 - right, 0), ".", *"n" * (right > 1)]]
    result = [*range(2 - max(left, right), 0), *"m" * (left > 1), *"n" * (right > 1)]
    # A scale or zero point for each row would have to grow with the rows.
    for index, value in enumerate(at.inputs):
        is_for_columns = index in ((4, 5) if second == 3 else (3,)) and at.ranks[index] == 1
        if value and index not in (0, second) and set(at.sample.sizes(value)) - {ONE}:
            result = [letter if is_for_columns and letter != "n" else "." for letter in result]
    inputs = [_word(words[0]), *[_word("")] * (second - 1), _word(words[1])]
    return Passage(inputs, [_word(result)], (0, second))


def _einsum(at: Reading) -> Passage:
    given, arrow, wanted = at.attribute("equation", "").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
        wanted = "..." + "".join(once)

    def spelled(term: str, rank: int) -> list[Hashable]:
        front, _, back = term.partition("...")
        return [*front, *range(len(front) + len(back) - rank, 0), *back]

    terms = [spelled(term, rank) for term, rank in zip(given.split(","), at.ranks, strict=False)]
    diagonals = {letter for term in terms for letter in term if term.count(letter) > 1}
    result = ["." if letter in diagonals else letter for letter in spelled(wanted, at.result_rank)]
    return Passage([*map(_word, terms)], [_word(result)])
