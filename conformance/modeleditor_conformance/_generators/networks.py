"""The shapes of vision, speech and language models. Runtimes choose their kernels by size.

No table is much longer than the real-size cases that a label gets in `ci`, which take its rows in turn.
"""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]

IMAGES: tuple[Shape, ...] = (
    *((1, 3, 224, 224), (1, 32, 160, 160), (1, 64, 56, 56), (8, 96, 28, 28), (1, 256, 28, 28)),
    *((1, 320, 64, 64), (2, 512, 14, 14), (1, 2048, 7, 7), (1, 512, 1500), (1, 64, 8, 28, 28)),
)
TOKENS: tuple[Shape, ...] = (
    *((1, 1, 4096), (1, 128, 768), (1, 197, 1024), (2, 77, 1280), (1, 1500, 384), (1, 1, 896)),
    *((1, 3136, 96), (4, 16, 5120), (1, 5, 8192), (1, 260, 4096)),
)
LOGITS: tuple[Shape, ...] = (
    *((1, 1, 32_000), (1, 50_257), (2, 128_256), (1, 1, 151_936), (1, 8, 30_522), (1, 262_144)),
    *((32, 1000), (1, 8400, 80)),
)
SCORES: tuple[Shape, ...] = ((1, 12, 197, 197), (1, 32, 1, 4097), (1, 2, 768, 768))
CACHES: tuple[Shape, ...] = ((1, 8, 1024, 128), (2, 3, 2048, 64))
ROWS = (*LOGITS, *SCORES, *TOKENS[:5], *IMAGES[2:8])
ACTIVATIONS = (
    *IMAGES,
    *TOKENS[:5],
    *((1, 1, 151_936), (768, 1000), (1, 84, 8400), (1, 128, 12, 64), (1, 8, 1025, 128), (1, 197, 3, 12, 64)),
)
RESIZED: tuple[Shape, ...] = (
    *((1, 3, 224, 224), (1, 256, 20, 20), (1, 128, 40, 40), (1, 21, 65, 65), (2, 512, 8, 8)),
    *((1, 1, 480, 640), (1, 768, 14, 14), (1, 3, 270, 480), (1, 1, 32, 2050)),
)
# Rows and width. The longest are narrowed, to stay quick.
EMBEDDINGS: tuple[Shape, ...] = (
    *((30_522, 128), (32_000, 64), (50_257, 64), (128_256, 32), (250_002, 16)),
    *((512, 768), (2050, 1024), (1000, 4096)),
)
SEQUENCE_LENGTHS = (1, 7, 128, 513)

# Rows, inner length and columns.
PRODUCTS = (
    *((1, 768, 3072), (1, 4096, 1024), (1, 1024, 4096), (1, 11_008, 256), (1, 2048, 1000)),  # decode steps
    *((1, 64, 50_257), (2, 32, 128_256), (4, 2048, 2048), (8, 896, 896), (32, 4096, 256)),
    *((77, 512, 512), (128, 768, 768), (197, 384, 1152), (128, 1536, 384), (1500, 384, 64)),
    *((3136, 64, 256), (49, 2048, 512), (520, 520, 520)),
    *((197, 64, 197), (128, 128, 64), (1, 128, 1025), (1, 1025, 64)),  # of one attention head
)
EQUATIONS = (
    ("bhqd,bhkd->bhqk", {"b": 1, "h": 12, "q": 197, "k": 197, "d": 64}),
    ("bhqk,bkhd->bqhd", {"b": 1, "h": 8, "q": 1, "k": 1025, "d": 128}),
    ("bqc,bchw->bqhw", {"b": 1, "q": 100, "c": 256, "h": 28, "w": 28}),
    ("bsd,vd->bsv", {"b": 1, "s": 2, "d": 64, "v": 32_000}),
    ("i,j->ij", {"i": 4096, "j": 64}),
)
# Steps, batch, input width and hidden size.
RECURRENT = ((50, 1, 80, 256), (1, 1, 128, 128), (12, 4, 256, 512), (100, 1, 512, 128), (1, 1, 640, 640))


class Layer(NamedTuple):
    """A convolution or a pool."""

    inputs: int
    outputs: int
    sizes: Shape
    kernel: int
    stride: int = 1
    pad: int = 0
    groups: int = 1
    dilation: int = 1

    @property
    def window(self) -> Shape:
        return (self.kernel,) * len(self.sizes)

    @property
    def attributes(self) -> dict[str, list[int] | None]:
        rank = len(self.sizes)
        dilations = [self.dilation] * rank if self.dilation > 1 else None
        return {"strides": [self.stride] * rank, "pads": [self.pad] * 2 * rank, "dilations": dilations}


CONVOLUTIONS = (
    Layer(3, 64, (224, 224), 7, 2, 3),
    Layer(3, 16, (640, 640), 3, 2, 1),
    Layer(3, 384, (224, 224), 16, 16),
    Layer(64, 64, (56, 56), 3, 1, 1),
    Layer(128, 128, (56, 56), 3, 2, 1),
    Layer(256, 256, (14, 14), 3, 1, 1),
    Layer(512, 512, (7, 7), 3, 1, 1),
    Layer(320, 320, (8, 12), 3, 1, 1),
    Layer(256, 128, (17, 17), 3, 1, 6, dilation=6),
    Layer(256, 1024, (14, 14), 1),
    Layer(2048, 512, (7, 7), 1),
    Layer(256, 512, (28, 28), 1, 2),
    Layer(1152, 48, (1, 1), 1),
    Layer(32, 32, (112, 112), 3, 1, 1, groups=32),
    Layer(144, 144, (56, 56), 3, 2, 1, groups=144),
    Layer(960, 960, (7, 7), 5, 1, 2, groups=960),
    Layer(384, 384, (14, 14), 7, 1, 3, groups=384),
    Layer(256, 256, (28, 28), 3, 1, 1, groups=32),
    Layer(80, 128, (3000,), 3, 1, 1),
    Layer(1, 256, (16_000,), 10, 5),
    Layer(512, 512, (250,), 31, 1, 15, groups=512),
    Layer(128, 128, (1024,), 7, 1, 9, dilation=3),
    Layer(32, 64, (8, 14, 14), 3, 1, 1),
)
TRANSPOSED_CONVOLUTIONS = (
    Layer(512, 256, (14, 14), 2, 2),
    Layer(1024, 512, (7, 7), 2, 2),
    Layer(256, 128, (12, 12), 4, 2, 1),
    Layer(64, 3, (112, 112), 3, 2, 1),
    Layer(64, 64, (40, 40), 4, 2, 1, groups=64),
    Layer(256, 128, (100,), 16, 8, 4),
    Layer(32, 32, (8000,), 4, 2, 1),
)
POOLS = (
    Layer(64, 64, (112, 112), 3, 2, 1),
    Layer(32, 32, (224, 224), 2, 2),
    Layer(512, 512, (28, 28), 2, 2),
    Layer(96, 96, (54, 54), 3, 2),
    Layer(192, 192, (35, 35), 3, 1, 1),
    Layer(256, 256, (20, 20), 5, 1, 2),
    Layer(128, 128, (19, 19), 13, 1, 6),
    Layer(2048, 2048, (7, 7), 7),
    Layer(384, 384, (1500,), 2, 2),
    Layer(64, 64, (8, 28, 28), 3, 2, 1),
)


class Heads(NamedTuple):
    """An attention layer, at one step."""

    heads: int
    kv_heads: int
    size: int
    queries: int
    past: int = 0


ATTENTION = (
    *(Heads(12, 12, 64, 197), Heads(12, 12, 32, 128), Heads(2, 2, 64, 577), Heads(1, 1, 64, 1100)),
    *(Heads(1, 1, 512, 256), Heads(8, 8, 80, 130), Heads(9, 3, 64, 260)),
    *(Heads(8, 2, 128, 64, 448), Heads(4, 1, 128, 5, 2100)),
    *(Heads(32, 8, 128, 1, 511), Heads(9, 3, 64, 1, 2048), Heads(14, 2, 64, 1, 4100)),
    *(Heads(8, 1, 256, 1, 1030), Heads(4, 4, 96, 1, 1024), Heads(32, 32, 128, 1, 127)),
)
