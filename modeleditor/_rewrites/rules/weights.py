"""Folds normalisations, scales and biases into the weights of the layer before them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from modeleditor._rewrites.editing import VIEWS, Editor
from modeleditor._rewrites.matching import Matcher, operands, rule
from modeleditor._rewrites.rewriter import rename, take_over
from modeleditor._rewrites.values import constant_array

_LAYERS = ("Conv", "ConvTranspose", "Gemm")
# Rescaled float16 weights would lose digits or overflow.
_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LONGEST_PATH = 8
_DEFAULT_EPSILON = float(np.float32(1e-5))  # attributes are float32


@rule("BatchNormalization")
def batch_norm(match: Matcher, norm: ir.Node) -> bool:
    """In inference mode, after a Conv, ConvTranspose or Gemm that nothing else reads.

    All parameters must be constants of float32 or float64, and none may overflow or underflow.
    """
    return _fold_batch_norm(match, norm, _LAYERS)


@rule("BatchNormalization")
def conv_batch_norm(match: Matcher, norm: ir.Node) -> bool:
    """The part of `batch_norm` that is worth a copy of the weights to a session."""
    return _fold_batch_norm(match, norm, ("Conv",))


def _fold_batch_norm(match: Matcher, norm: ir.Node, layers: Sequence[str]) -> bool:
    layer = match.sole_producer(norm.inputs[0], *layers)
    is_inference = len(norm.outputs) == 1 and not norm.attributes.get_int("training_mode")
    if layer is None or not is_inference or not norm.attributes.get_int("spatial", 1):
        return False
    arrays = [array for value in norm.inputs[1:] if (array := constant_array(value)) is not None]
    if len(arrays) != 4 or any(array.shape != (_channels(layer),) for array in arrays):
        return False
    scale, shift, mean, variance = (array.astype(np.float64) for array in arrays)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", _DEFAULT_EPSILON))
        offset = shift - mean * factor
    return _replace_layer(match, layer, norm, factor, offset)


@rule("Add", "Sub")
def bias_folding(edit: Editor, node: ir.Node) -> bool:
    """A finite constant for each channel joins the bias of a layer as for `batch_norm`."""
    for x, constant in _with_constant(node):
        layer = edit.sole_producer(x, *_LAYERS)
        offset = None if layer is None else _for_each_channel(constant, layer)
        if layer is not None and offset is not None:
            return _replace_layer(edit, layer, node, None, offset if node.op_type == "Add" else -offset)
    return False


@rule("Mul", "Div")
def scale_folding(edit: Editor, node: ir.Node) -> bool:
    """A finite constant for each channel joins the weights of a MatMul, or of a layer as for `batch_norm`.

    The addition of a constant may lie between. For a single number, so may views, transposes and the left
    factor of a MatMul. Nothing else may read what lies between.
    """
    for x, constant in _with_constant(node):
        path = _path_to_layer(edit, x, is_uniform=constant.size == 1 and constant.ndim <= len(x.shape or ()))
        if not path:
            continue
        *between, layer = path
        is_direct = all(step.op_type == "Add" for step in between)
        factor = _for_each_channel(constant if is_direct else constant.reshape(()), layer)
        if factor is None or (node.op_type == "Div" and not (factor.all() and np.isfinite(factor).all())):
            continue
        exponent = 1 if node.op_type == "Mul" else -1
        whole = constant.astype(np.float64).reshape(() if constant.size == 1 else constant.shape) ** exponent
        addends = _scaled_addends(edit, between, whole)
        if addends is None or not _replace_layer(edit, layer, layer, factor**exponent, None):
            continue
        for addition, index, array in addends:
            addition.replace_input_with(index, edit.rewriter.constant(array, operands(addition)[index].name))
        for step in (node, *between):  # what they read is no longer what that name stood for
            scaled = next(value for value in operands(step) if value.const_value is None)
            rename(scaled, f"{scaled.name}/scaled")
        scaled = next(value for value in operands(node) if value.const_value is None)
        take_over(scaled, node.outputs[0])
        return edit.bypass(node, scaled)
    return False


def _with_constant(node: ir.Node) -> list[tuple[ir.Value, np.ndarray]]:
    first, second = operands(node)
    pairs = [(first, second), (second, first)][: 2 if node.op_type in ("Add", "Mul") else 1]
    if node.outputs[0].dtype not in _TYPES:
        return []
    return [(x, array) for x, other in pairs if x.producer() and (array := constant_array(other)) is not None]


def _path_to_layer(edit: Editor, value: ir.Value, *, is_uniform: bool) -> list[ir.Node] | None:
    crossed = ("Add", *VIEWS, "Transpose") if is_uniform else ("Add",)
    path: list[ir.Node] = []
    while len(path) < _LONGEST_PATH and (node := edit.sole_producer(value, *crossed, *_LAYERS, "MatMul")):
        path.append(node)
        if node.op_type == "Add":
            if not (found := _with_constant(node)):
                return None
            value = found[0][0]
        elif node.op_type in crossed or (is_uniform and node.op_type == "MatMul" and not _channels(node)):
            value = operands(node)[0]
        else:
            return path
    return None


def _scaled_addends(
    edit: Editor, path: list[ir.Node], factor: np.ndarray
) -> list[tuple[ir.Node, int, np.ndarray]] | None:
    addends = []
    for node in path:
        for index, value in enumerate(node.inputs if node.op_type == "Add" else ()):
            if (array := constant_array(value)) is not None:
                scaled = _rounded(array, factor)
                if scaled is None or not edit.rewriter.may_store(scaled.nbytes, value):
                    return None
                addends.append((node, index, scaled))
    return addends


def _weight_shape(layer: ir.Node) -> tuple[int, ...]:
    tensor = operands(layer)[1].const_value
    return () if tensor is None else tuple(tensor.shape.numpy())


def _channels(layer: ir.Node) -> int | None:
    """How many the layer gives, if its weights are a constant."""
    shape = _weight_shape(layer)
    if len(shape) < 2 or (layer.op_type == "MatMul" and len(shape) > 2):
        return None
    if layer.op_type == "ConvTranspose":
        return shape[1] * layer.attributes.get_int("group", 1)
    return shape[0 if layer.op_type == "Conv" or layer.attributes.get_int("transB") else 1]


def _for_each_channel(constant: np.ndarray, layer: ir.Node) -> np.ndarray | None:
    """The constant as a vector, if it varies only along the layer's channels and adds no axis."""
    channels, is_product = _channels(layer), layer.op_type == "MatMul"
    rank = len(layer.outputs[0].shape or [channels]) if is_product else len(_weight_shape(layer))
    if not channels or constant.ndim > rank:
        return None
    shape = (1,) * (rank - constant.ndim) + constant.shape
    if constant.size not in (1, channels) or shape[-1 if is_product else 1] != constant.size:
        return None
    return np.broadcast_to(constant.astype(np.float64).ravel(), channels)


def _replace_layer(
    match: Matcher, layer: ir.Node, last: ir.Node, factor: np.ndarray | None, offset: np.ndarray | None
) -> bool:
    """Let a layer that gives `factor` times the old result, plus `offset`, take the place of `last`."""
    rewriter, (x, weights, *biases) = match.rewriter, operands(layer)
    bias = constant_array(biases[0]) if biases else np.zeros(())
    if weights.dtype not in _TYPES or bias is None or layer.attributes.get_float("beta", 1.0) != 1:
        return False
    if bias.size > 1 and bias.shape not in ((_channels(layer),), (1, _channels(layer))):
        return False
    dtype, name = np.dtype(weights.dtype.numpy()), weights.name
    if biases or offset is not None:
        with np.errstate(all="ignore"):
            exact = bias * (1 if factor is None else factor) + (0 if offset is None else offset)
        if (new_bias := _rounded(np.ones((), dtype), exact)) is None:
            return False
        biases = [rewriter.constant(new_bias, biases[0].name if biases else f"{name}/bias")]
    if factor is not None:
        # Many layers may share one weight, and each gets a copy.
        if not rewriter.may_store(weights.const_value.nbytes, weights):  # type: ignore[union-attr]
            return False
        if (scaled := _scaled_weights(layer, constant_array(weights), factor)) is None:  # type: ignore[arg-type]
            return False
        weights = rewriter.constant(scaled, name)
    fused = rewriter.node(
        layer.op_type, [x, weights, *biases], dict(layer.attributes), like=last.outputs, name=layer.name
    )
    return rewriter.substitute(last.outputs, [fused], before=last)


def _scaled_weights(layer: ir.Node, weights: np.ndarray, factor: np.ndarray) -> np.ndarray | None:
    if layer.op_type == "ConvTranspose":
        groups = layer.attributes.get_int("group", 1)
        if len(weights) % groups:
            return None
        factor = np.repeat(factor.reshape(groups, -1), len(weights) // groups, axis=0)
    elif layer.op_type != "Conv" and not layer.attributes.get_int("transB"):
        factor = factor[None]
    return _rounded(weights, factor.reshape(factor.shape + (1,) * (weights.ndim - factor.ndim)))


def _rounded(array: np.ndarray, factor: np.ndarray) -> np.ndarray | None:
    """The product in the array's type, unless anything in it leaves the normal range."""
    if not np.isfinite(factor).all():
        return None
    try:
        with np.errstate(all="raise"):
            return np.asarray(array * factor.astype(array.dtype))
    except FloatingPointError:
        return None
