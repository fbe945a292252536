"""Well-known architectures with random weights, spelt as exporters spell them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import modeleditor as me


class Layers:
    def __init__(self, dtype: type = np.float32) -> None:
        self.model, self.dtype, self.random = me.Model(opset=17), dtype, np.random.default_rng(0)
        self.op = self.model.op

    def input(self, *shape: int) -> me.Value:
        return self.model.input("x", self.dtype, shape)

    def done(self, y: me.Value) -> me.Model:
        self.model.output(y, name="y")
        return self.model

    def weight(self, *shape: int, scale: float = 0.1, mean: float = 0.0) -> me.Value:
        values = self.random.standard_normal(shape, np.float32) * scale + mean
        return self.model.initializer(values.astype(self.dtype))

    def conv(self, x: Any, channels: int, size: int = 1, stride: int = 1, group: int = 1) -> me.Value:
        rank, inputs = len(x.shape) - 2, x.shape[1] // group
        w = self.weight(channels, inputs, *[size] * rank, scale=math.sqrt(1.5 / (inputs * size**rank)))
        geometry = {"strides": [stride] * rank, "pads": [size // 2] * 2 * rank, "group": group}
        return self.op.Conv(x, w, self.weight(channels), **geometry)

    def linear(self, x: Any, features: int) -> me.Value:
        w = self.weight(x.shape[-1], features, scale=x.shape[-1] ** -0.5)
        return self.op.MatMul(x, w) + self.weight(features)

    def reshape(self, x: me.Value, *shape: int) -> me.Value:
        return self.op.Reshape(x, np.int64(shape))

    def gelu(self, x: me.Value) -> me.Value:
        return x * (self.op.Erf(x / math.sqrt(2)) + 1) * 0.5

    def normalise(self, x: Any) -> me.Value:
        return self.op.LayerNormalization(x, self.weight(x.shape[-1], mean=1), self.weight(x.shape[-1]))

    def encode(self, x: Any, layers: int, heads: int) -> me.Value:
        op, (batch, tokens, width) = self.op, x.shape
        for _ in range(layers):
            h = self.normalise(x)
            q, k, v = (
                op.Transpose(self.reshape(self.linear(h, width), batch, tokens, heads, -1), perm=order)
                for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
            )
            mixed = op.MatMul(op.Softmax(op.MatMul(q, k) * (width // heads) ** -0.5, axis=-1), v)
            x = x + self.linear(self.reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), *x.shape), width)
            x = x + self.linear(self.gelu(self.linear(self.normalise(x), 4 * width)), width)
        return self.normalise(x)


def mobilenet_v2(dtype: type = np.float32) -> me.Model:
    net = Layers(dtype)

    def unit(x: me.Value, *arguments: int) -> me.Value:
        return net.op.Clip(net.conv(x, *arguments), np.array(0, dtype), np.array(6, dtype))

    x: Any = unit(net.input(1, 3, 224, 224), 32, 3, 2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for number, (channels, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            h: Any = unit(x, 6 * x.shape[1]) if number else x
            h = net.conv(unit(h, h.shape[1], 3, 1 if block else stride, h.shape[1]), channels)
            x = x + h if block else h
    return net.done(net.linear(net.op.Flatten(net.op.GlobalAveragePool(unit(x, 1280))), 1000))


def squeezenet() -> me.Model:
    """Version 1.1."""
    net = Layers()
    op = net.op
    x = op.Relu(net.conv(net.input(1, 3, 224, 224), 64, 3, 2))
    for widths in ([16, 16], [32, 32], [48, 48, 64, 64]):
        x = op.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2])
        for width in widths:
            squeezed = op.Relu(net.conv(x, width))
            x = op.Concat(*(op.Relu(net.conv(squeezed, 4 * width, size)) for size in (1, 3)), axis=1)
    return net.done(op.Flatten(op.GlobalAveragePool(op.Relu(net.conv(x, 1000)))))


def unet() -> me.Model:
    """Four levels, from 16 channels."""
    net = Layers()
    op = net.op

    def twice(x: me.Value, channels: int) -> me.Value:
        return op.Relu(net.conv(op.Relu(net.conv(x, channels, 3)), channels, 3))

    x, skips = net.input(1, 3, 256, 256), []
    for channels in (16, 32, 64, 128):
        skips.append(twice(x, channels))
        x = op.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = twice(x, 256)
    for channels in (128, 64, 32, 16):
        w = net.weight(2 * channels, channels, 2, 2, scale=channels**-0.5)
        x = op.ConvTranspose(x, w, net.weight(channels), strides=[2, 2])
        x = twice(op.Concat(skips.pop(), x, axis=1), channels)
    return net.done(net.conv(x, 2))


def yolo() -> me.Model:
    """YOLOv8n, up to its boxes' distances and class scores."""
    net = Layers()
    op = net.op

    def unit(x: me.Value, *arguments: int) -> me.Value:
        y = net.conv(x, *arguments)
        return y * op.Sigmoid(y)

    def stage(x: me.Value, channels: int, blocks: int = 1, adds: bool = False) -> me.Value:
        parts = list(op.Split(unit(x, channels), np.int64([channels // 2] * 2), axis=1, outputs=2))
        for _ in range(blocks):
            h = unit(unit(parts[-1], channels // 2, 3), channels // 2, 3)
            parts.append(parts[-1] + h if adds else h)
        return unit(op.Concat(*parts, axis=1), channels)

    def doubled(x: me.Value) -> me.Value:
        corners = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return op.Resize(x, None, np.float32([1, 1, 2, 2]), mode="nearest", **corners)

    x, levels = unit(net.input(1, 3, 416, 416), 16, 3, 2), []
    for channels, blocks in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(x := stage(unit(x, channels, 3, 2), channels, blocks, adds=True))
    pooled = [unit(x, 128)]
    for _ in range(3):
        pooled.append(op.MaxPool(pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
    top = unit(op.Concat(*pooled, axis=1), 256)
    middle = stage(op.Concat(doubled(top), levels[2], axis=1), 128)
    fine = stage(op.Concat(doubled(middle), levels[1], axis=1), 64)
    medium = stage(op.Concat(unit(fine, 64, 3, 2), middle, axis=1), 128)
    coarse = stage(op.Concat(unit(medium, 128, 3, 2), top, axis=1), 256)
    heads = (
        op.Concat(*(net.conv(unit(unit(x, width, 3), width, 3), width) for width in (64, 80)), axis=1)
        for x in (fine, medium, coarse)
    )
    found = op.Concat(*(net.reshape(head, 1, 144, -1) for head in heads), axis=2)
    boxes, classes = op.Split(found, np.int64([64, 80]), axis=1, outputs=2)
    odds = op.Softmax(op.Transpose(net.reshape(boxes, 1, 4, 16, -1), perm=[0, 2, 1, 3]), axis=1)
    distances = net.reshape(op.Conv(odds, np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)), 1, 4, -1)
    return net.done(op.Concat(distances, op.Sigmoid(classes), axis=1))


def vision_transformer() -> me.Model:
    """ViT-S/16."""
    net = Layers()
    op, w = net.op, net.weight(384, 3, 16, 16, scale=0.04)
    patches = op.Conv(net.input(1, 3, 224, 224), w, net.weight(384), strides=[16, 16])
    x = op.Concat(
        net.weight(1, 1, 384), op.Transpose(net.reshape(patches, 1, 384, -1), perm=[0, 2, 1]), axis=1
    )
    x = net.encode(x + net.weight(1, 197, 384), 12, 6)
    return net.done(net.linear(op.Gather(x, np.int64(0), axis=1), 1000))


def whisper_encoder() -> me.Model:
    """Of whisper-tiny."""
    net = Layers()
    x = net.gelu(net.conv(net.gelu(net.conv(net.input(1, 80, 3000), 384, 3)), 384, 3, 2))
    return net.done(net.encode(net.op.Transpose(x, perm=[0, 2, 1]) + net.weight(1500, 384), 4, 6))


def lstm() -> me.Model:
    """Two layers of 128, over 50 steps."""
    net = Layers()
    x: Any = net.input(50, 1, 64)
    for _ in range(2):
        weights = net.weight(1, 512, x.shape[2]), net.weight(1, 512, 128), net.weight(1, 1024)
        x = net.op.Squeeze(net.op.LSTM(x, *weights, hidden_size=128), np.int64([1]))
    return net.done(net.linear(x, 10))


def random_forest() -> me.Model:
    """100 trees of some 500 nodes, for 32 samples of 20 features and 3 classes."""
    model, random = me.Model(opset=17), np.random.default_rng(0)
    nodes, votes = [], []
    for tree in range(100):
        depths = [0]
        for node, depth in enumerate(depths):
            if depth < 4 or (depth < 14 and random.random() < 0.65):
                test = int(random.integers(20)), random.normal(0, 0.5), len(depths), len(depths) + 1
                nodes.append((tree, node, "BRANCH_LEQ", *test))
                depths += [depth + 1] * 2
            else:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0))
                votes += [(tree, node, *vote) for vote in enumerate(random.dirichlet([1] * 3) / 100)]
    names = [f"nodes_{name}" for name in ("treeids", "nodeids", "modes", "featureids", "values")]
    names += ["nodes_truenodeids", "nodes_falsenodeids"]
    names += [f"class_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = map(list, (*zip(*nodes, strict=True), *zip(*votes, strict=True)))
    labels, scores = model.domain("ai.onnx.ml").TreeEnsembleClassifier(
        model.input("x", np.float32, [32, 20]),
        classlabels_int64s=[0, 1, 2],
        **dict(zip(names, columns, strict=True)),
    )
    model.output(scores, name="scores")
    model.output(labels, name="labels")
    return model
