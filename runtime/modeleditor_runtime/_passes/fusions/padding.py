"""Lets a convolution add the zeros that a Pad before it would."""

from __future__ import annotations

import onnx_ir as ir

from modeleditor.internal import Matcher, constant_array, filler_of, with_pads_added

from ..rewriter import SessionRewriter


def absorb_pads(rewriter: SessionRewriter, graph: ir.Graph) -> None:
    match = Matcher(rewriter, graph)
    for conv in match.nodes("Conv"):
        pad = match.producer(conv.inputs[0], "Pad")
        if pad and filler_of(pad) == 0 and (attributes := with_pads_added(conv, _amounts(pad))):
            inputs = [pad.inputs[0], *conv.inputs[1:]]
            padded = rewriter.node("Conv", inputs, attributes, like=conv.outputs, name=conv.name)
            rewriter.substitute(conv.outputs, [padded], before=conv)


def _amounts(pad: ir.Node) -> list[tuple[int, int]] | None:
    """Before and after each axis, if they are constant."""
    _, pads, _, axes = [*pad.inputs, None, None, None][:4]
    listed = pad.attributes.get_ints("pads") if pads is None else constant_array(pads)
    shape = pad.outputs[0].shape
    if listed is None or shape is None or axes is not None or len(listed) != 2 * len(shape):
        return None
    return [(int(listed[axis]), int(listed[axis + len(shape)])) for axis in range(len(shape))]
