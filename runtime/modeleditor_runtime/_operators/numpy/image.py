"""ImageDecoder."""

from __future__ import annotations

import io

import numpy as np

from ..kernels import operator
from ..operands import Array, choose, require_rank

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@operator("ImageDecoder")
def decode_image(stream: Array, *, pixel_format: str = "RGB") -> Array:
    from PIL import Image

    require_rank(stream, "encoded_stream", 1, 1)
    mode = choose("pixel_format", pixel_format, {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"})
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, SyntaxError, ValueError):
        # The operator is defined to answer a damaged stream with an empty image.
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
