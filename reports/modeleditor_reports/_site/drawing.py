"""Lays a small graph out in layers, from inputs at the top to outputs at the bottom."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from .._results.graphs import Graph

MAX_DRAWN_NODES = 60
_MAX_DRAWN_EDGES = 400
_MAX_CHARACTERS = 34
_CHARACTER_WIDTH = 7.4
_BOX_HEIGHT = 44
_LAYER_HEIGHT = 80
_GAP = 18


@dataclass(eq=False)
class Box:
    kind: str  # input, weight, node, output, or bend: where an edge crosses a layer
    title: str = ""
    detail: str = ""
    layer: int = 0
    x: float = 0.0
    above: list[Box] = field(default_factory=list)
    below: list[Box] = field(default_factory=list)
    height = _BOX_HEIGHT

    @property
    def lines(self) -> list[str]:
        texts = (self.title, self.detail)
        return [text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…" for text in texts]

    @property
    def width(self) -> float:
        return 0 if self.kind == "bend" else max(64, max(map(len, self.lines)) * _CHARACTER_WIDTH + 26)

    @property
    def y(self) -> float:
        return self.layer * _LAYER_HEIGHT + 4


@dataclass
class Drawing:
    boxes: list[Box]
    edges: list[str]
    width: float
    height: float


def draw(graph: Graph) -> Drawing | None:
    """None if the graph is empty, or too big for a drawing to help."""
    edge_count = len(graph.outputs) + sum(len(node.inputs) + len(node.captures) for node in graph.nodes)
    if not 0 < len(graph.nodes) <= MAX_DRAWN_NODES or edge_count > _MAX_DRAWN_EDGES:
        return None
    boxes = _connect(graph)
    layers: list[list[Box]] = [[] for _ in range(max(box.layer for box in boxes) + 1)]
    routes = [_route(box, port, layers) for box in boxes for port in range(len(box.above))]
    for box in boxes:
        layers[box.layer].append(box)
    _place(layers)
    width = max(box.x + box.width / 2 for layer in layers for box in layer) + 4
    height = (len(layers) - 1) * _LAYER_HEIGHT + _BOX_HEIGHT + 8
    return Drawing(boxes, [_path(route, port) for route, port in routes], width, height)


def _connect(graph: Graph) -> list[Box]:
    weights = {tensor.name for tensor in graph.initializers}
    producers: dict[str, Box] = {}
    sources: list[Box] = []

    def consume(box: Box, names: list[str]) -> Box:
        for name in filter(None, names):
            if name not in producers:
                producers[name] = Box(
                    "weight" if name in weights else "input", name, graph.types.get(name, "")
                )
                sources.append(producers[name])
            box.above.append(producers[name])
        box.layer = 1 + max((above.layer for above in box.above), default=-1)
        return box

    consumers = []
    for node in graph.nodes:
        output = node.outputs[0] if node.outputs else ""
        detail = "" if output in graph.outputs else graph.types.get(output, "")
        box = consume(Box("node", node.op_type, detail), [*node.inputs, *node.captures])
        producers.update(dict.fromkeys(node.outputs, box))
        consumers.append(box)
    consumers += [consume(Box("output", name, graph.types.get(name, "")), [name]) for name in graph.outputs]
    for source in sources:
        source.layer = min(box.layer for box in consumers if source in box.above) - 1
    return sources + consumers


def _route(box: Box, port: int, layers: list[list[Box]]) -> tuple[list[Box], int]:
    """The boxes along one edge. Its bends take room in their layers, so that it crosses no box."""
    route = [box.above[port]]
    for layer in range(route[0].layer + 1, box.layer):
        route.append(Box("bend", layer=layer, above=[route[-1]]))
        layers[layer].append(route[-1])
    box.above[port] = route[-1]
    route.append(box)
    for upper, lower in pairwise(route):
        upper.below.append(lower)
    return route, port


def _port_x(box: Box, port: int) -> float:
    return box.x + box.width * 0.8 * ((port + 0.5) / len(box.above) - 0.5)


def _place(layers: list[list[Box]]) -> None:
    for layer in layers:
        _pack(layer, {box: float(index) for index, box in enumerate(layer)})
    for _ in range(3):
        for layer in layers:
            _pack(layer, {box: fmean([above.x for above in box.above] or [box.x]) for box in layer})
        for layer in reversed(layers):
            _pack(
                layer,
                {box: fmean([_port_x(b, b.above.index(box)) for b in box.below] or [box.x]) for box in layer},
            )
    for layer in layers[1:]:
        if all(box.above for box in layer):
            _pack(layer, {box: fmean(above.x for above in box.above) for box in layer})
    left = min(box.x - box.width / 2 for layer in layers for box in layer)
    for layer in layers:
        for box in layer:
            box.x += 4 - left


def _pack(layer: list[Box], wanted: dict[Box, float]) -> None:
    """Put boxes as near to where they are wanted as they can be without touching."""
    layer.sort(key=wanted.__getitem__)
    for box in layer:
        box.x = wanted[box]
    for left, right in pairwise(layer):
        right.x = max(right.x, left.x + (left.width + right.width) / 2 + _GAP)
    drift = fmean([box.x - wanted[box] for box in layer] or [0])
    for box in layer:
        box.x -= drift


def _path(route: list[Box], port: int) -> str:
    x, y = route[0].x, route[0].y + _BOX_HEIGHT
    path = f"M{x:.0f} {y:.0f}"
    for box in route[1:]:
        next_x = box.x if box.kind == "bend" else _port_x(box, port)
        middle = (y + box.y) / 2 - 3
        path += f"C{x:.0f} {middle:.0f} {next_x:.0f} {middle:.0f} {next_x:.0f} {box.y - 6:.0f}"
        x, y = next_x, box.y + (_BOX_HEIGHT if box.kind == "bend" else -1)
        path += f"V{y:.0f}"
    return path
