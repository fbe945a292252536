"""Results that an innocent order of evaluation would spoil, on both providers."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from one_operator import run_operator

HALF = np.float16


@pytest.mark.parametrize("mode", ["floor", "ceil"])
@pytest.mark.parametrize(("length", "resized"), [(13, 4), (6, 6), (22, 7), (10, 19)])
def test_a_cropped_position_on_a_pixel_takes_that_pixel(provider, mode, length, resized):
    got = run_operator(
        "Resize", np.arange(length, dtype=np.float32), np.float32([-0.5, 1.25]), None, [resized],
        coordinate_transformation_mode="tf_crop_and_resize", nearest_mode=mode, extrapolation_value=-1.0,
        provider=provider,
    )  # fmt: skip
    positions = [(Fraction(7 * i, 4 * (resized - 1)) - Fraction(1, 2)) * (length - 1) for i in range(resized)]
    rounded = [p // 1 if mode == "floor" else -(-p // 1) for p in positions]
    assert_array_equal(
        got, [r if 0 <= p <= length - 1 else -1 for p, r in zip(positions, rounded, strict=True)]
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        ("CausalConvWithState", [HALF([[[-10_000]]]), HALF([[[8]]])], {"activation": "swish"}, 0),
        ("GroupedMatMul", [HALF([[256]]), HALF([[[256]]]), [[0]], HALF([[-1024]])], {}, 64_512),
        (
            "LinearAttention",
            [HALF([[[2**-8]]]), HALF([[[256]]]), HALF([[[256]]])],
            {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"},
            256,
        ),
    ],
)
def test_a_sum_on_the_way_may_pass_the_range_of_float16(provider, op_type, inputs, attributes, expected):
    got = run_operator(op_type, *inputs, opset=29, provider=provider, **attributes)
    assert_array_equal(got, np.full((1, 1, 1), expected, HALF), strict=True)
