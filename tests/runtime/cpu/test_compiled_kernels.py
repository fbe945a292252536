"""The compiled kernels against the NumPy definitions, which are evaluated in float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from modeleditor_runtime._cpu.fast.chains import plan_copy
from modeleditor_runtime._cpu.fast.native.formulas import FORMULAS
from modeleditor_runtime._cpu.fast.site import PLANNERS, Resources, Site
from modeleditor_runtime._interface.fused import FUSIBLE, ChainStep, encode_steps
from modeleditor_runtime._operators.kernels import bind

EPILOGUE = encode_steps(
    [ChainStep("Add", (0, 1), {}), ChainStep("Relu", (3,), {}), ChainStep("Mul", (4, 2), {})]
)


def test_every_fusible_operator_has_a_formula():
    assert FORMULAS.keys() >= FUSIBLE


@pytest.mark.parametrize(
    ("op", "attributes"),
    [(op, {}) for op in sorted(FUSIBLE - {"Add", "Sub", "Mul", "Div", "HardSigmoid"})]
    + [
        ("Gelu", {"approximate": "tanh"}),
        ("Clip", {"min": 2.0, "max": -1.0}),
        ("HardSigmoid", {"beta": 0.0}),
    ],
)
def test_formulas_keep_their_relative_accuracy_everywhere(compiled, op, attributes):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 4001), np.linspace(0, 110, 40001), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    ((y, exact),) = compiled(
        "ai.modeleditor.Elementwise", x, steps=encode_steps([ChainStep(op, (0,), attributes)])
    )
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        # Rounding the argument of Gelu's exponential already costs this much.
        ulps = 6 + np.abs(np.log(np.abs(exact / x))) * 2 if op == "Gelu" else 4
        close = np.abs(y - exact) <= ulps * 2**-23 * np.abs(exact) + 2e-38 * (op == "Gelu") + 3e-45
    assert x[~(close | (y == rounded) | (np.isnan(y) & np.isnan(exact)))].tolist() == []


@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((7,), (1,)),
        ((3, 1, 19), (5, 1)),
        ((2, 3, 4, 33), (3, 1, 1)),
        ((300, 257), (257,)),
        ((70001,), ()),
    ],
)
def test_broadcasting(check, normal, shapes):
    for op in ("Add", "Sub", "Mul"):
        check(op, *(normal(*shape) for shape in shapes))


def test_strided_reversed_and_unaligned_operands(check, normal):
    unaligned = np.frombuffer(b"." + normal(37, 21).tobytes(), np.float32, offset=1).reshape(37, 21)
    for view in (
        normal(21, 37).T,
        normal(37, 42)[::-1, ::-2],
        np.broadcast_to(normal(21), (37, 21)),
        unaligned,
    ):
        check("Div", view, 2 + np.abs(normal(37, 21)))
        check("MatMul", view, normal(21, 9))
        check("MatMul", normal(9, 37), view, constants=[1])
        check("Softmax", view)


@pytest.mark.parametrize("op", ["com.microsoft.BiasGelu", "com.microsoft.FastGelu"])
def test_biased_activations(check, normal, op):
    check(op, normal(3, 17), normal(17))


def test_swish_variants(check, normal):
    check("com.microsoft.QuickGelu", normal(30))
    check("Swish", normal(30), alpha=0.5)


@pytest.mark.parametrize("transposed", [0, 1])
def test_every_tile_shape(check, normal, transposed):
    for rows, columns in itertools.product([*range(1, 11), 13], [1, 3, 8, 9, 16, 17, 31, 33, 50]):
        b = normal(columns, 11) if transposed else normal(11, columns)
        check("ai.modeleditor.FusedMatMul", normal(rows, 11), b, constants=[1], trans_b=transposed)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 1), (1, 1)), ((5, 1), (1, 40)), ((1, 1000), (1000, 301)), ((70, 801), (801, 300)),
        ((600, 50), (50, 1)), ((3, 20, 33), (33, 150)), ((2, 3, 7, 9), (3, 9, 18)), ((7, 9), (2, 1, 9, 18)),
    ],
)  # fmt: skip
def test_products_with_an_epilogue(check, normal, a, b):
    shape = np.matmul(np.empty(a, bool), np.empty(b, bool)).shape
    for constants in ([], [1]):
        inputs = normal(*a), normal(*b), normal(shape[-1]), normal(*shape)
        check("ai.modeleditor.FusedMatMul", *inputs, constants=constants, steps=EPILOGUE)


def test_an_epilogue_operand_may_be_larger_than_the_product(check, normal):
    check(
        "ai.modeleditor.FusedMatMul",
        normal(1, 5),
        normal(5, 6),
        normal(3, 6),
        normal(2, 1, 1),
        steps=EPILOGUE,
    )


def test_gemm(check, normal):
    check("Gemm", normal(9, 20), normal(30, 20), normal(9, 1), alpha=0.5, beta=-2.0, transB=1)
    check("Gemm", normal(9, 20), normal(20, 30), alpha=3.0)


def test_infinity_stays_in_its_own_row_and_column(check, normal):
    a, b = normal(9, 13), normal(13, 21)
    a[2, 12], b[12, 20] = np.inf, -np.inf
    check("MatMul", a, b, constants=[1])


@pytest.mark.parametrize(("a_type", "b_type"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_integer_products_are_exact(check, a_type, b_type):
    generator = np.random.default_rng(0)
    a, b = (
        generator.integers(256, size=(2, 7, 900)).astype(a_type),
        generator.integers(256, size=(900, 37)).astype(b_type),
    )
    check("MatMulInteger", a, b, np.array(3, a_type), b[0])
    high = np.full((900, 900), 255, np.uint8)
    check("MatMulInteger", high[:7], high[:, :20])


@pytest.mark.parametrize(("bits", "block_size"), [(4, 32), (2, 16), (8, 64)])
@pytest.mark.parametrize("rows", [1, 9])
def test_block_quantised_products(check, normal, bits, block_size, rows):
    generator, blocks, columns = np.random.default_rng(0), 15, 35
    codes = generator.integers(256, size=(columns, blocks, block_size * bits // 8), dtype=np.uint8)
    zero_points = generator.integers(256, size=(columns, -(-blocks * bits // 8)), dtype=np.uint8)
    inputs = normal(1, rows, blocks * block_size), codes, normal(columns, blocks)
    sizes = {"K": blocks * block_size, "N": columns, "bits": bits, "block_size": block_size}
    check("com.microsoft.MatMulNBits", *inputs, **sizes)
    check("com.microsoft.MatMulNBits", *inputs, zero_points, None, normal(columns), constants=[3], **sizes)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 5, 300), (7, 5, 3), {"dilations": (4,), "pads": (4, 2)}),
        ((1, 50, 7, 7), (20, 50, 3, 3), {"pads": (1, 1, 1, 1)}),
        ((1, 3, 33, 31), (8, 3, 7, 5), {"strides": (2, 3), "auto_pad": "SAME_LOWER"}),
        ((2, 6, 9, 10), (4, 6, 1, 1), {}),
        ((2, 6, 9, 10), (4, 3, 1, 1), {"group": 2, "strides": (2, 2)}),
        ((1, 2, 3), (2, 2, 1), {"pads": (9, 11)}),
        ((2, 5, 20, 21), (5, 1, 3, 3), {"group": 5, "pads": (1, 0, 2, 1)}),
        ((1, 4, 5, 6, 7), (6, 2, 2, 3, 2), {"group": 2, "pads": (1, 0, 1, 0, 1, 1)}),
    ],
)
def test_convolutions(check, compute, normal, x, w, attributes):
    x, w = normal(*x), normal(*w)
    shape = compute("Conv", x, w, **attributes).shape
    check("Conv", x, w, **attributes)
    for bias in (None, normal(len(w))):
        check("ai.modeleditor.FusedConv", x, w, bias, normal(*shape), normal(), steps=EPILOGUE, **attributes)
    check("ai.modeleditor.FusedConv", x, w, None, normal(shape[-1]), normal(), steps=EPILOGUE, **attributes)


def test_transposed_convolutions(check, normal):
    check(
        "ConvTranspose",
        normal(2, 6, 40),
        normal(6, 5, 16),
        normal(5),
        constants=[1],
        strides=(8,),
        pads=(4, 4),
    )
    check("ConvTranspose", normal(1, 4, 5, 6), normal(4, 3, 4, 3), group=2, strides=(2, 3), pads=(1, 0, 0, 2))


def test_max_pooling_ignores_padding_and_keeps_nan(check, normal):
    x = normal(2, 3, 30, 23) - 9
    x[0, 0, 4, 4] = np.nan
    check("MaxPool", x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1), ceil_mode=1)
    check("MaxPool", x, kernel_shape=(2, 4), dilations=(2, 1), auto_pad="SAME_UPPER")


@pytest.mark.parametrize("length", [1, 7, 8, 33, 5000])
def test_softmax_and_normalisations(check, normal, length):
    x, scale, shift = normal(2, 9, length), normal(length), normal(length)
    check("Softmax", 30 * x)
    check("Softmax", x, version=11)
    for values in (x, x + 1e5, x * 1e37):
        check("LayerNormalization", values, scale, shift)
        check("RMSNormalization", values, scale)
        check("InstanceNormalization", values, normal(9), normal(9))
    outputs = ("y", "", "", "sum")
    check(
        "com.microsoft.SkipLayerNormalization",
        x,
        normal(*x.shape),
        scale,
        shift,
        normal(length),
        outputs=outputs,
    )
    check("com.microsoft.SkipSimplifiedLayerNormalization", x, normal(*x.shape), scale)


def test_softmax_of_special_values(check):
    check("Softmax", np.array([[0, -np.inf, 1], [-np.inf] * 3, [np.inf, 0, 0], [0, np.nan, 0]], np.float32))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 9), (20, 20), (7, 33)])
def test_multi_head_attention(check, normal, queries, keys):
    inputs = normal(2, queries, 60)[..., :30], normal(2, keys, 30), normal(2, keys, 15)
    check("com.microsoft.MultiHeadAttention", *inputs, num_heads=3, unidirectional=int(queries in (1, keys)))
    check(
        "com.microsoft.MultiHeadAttention", *inputs, None, None, normal(2, 1, 1, keys), num_heads=3, scale=0.3
    )


@pytest.mark.parametrize(
    ("fresh", "past", "totals"), [(1, 20, [21, 9]), (3, 9, [12]), (12, 0, [12, 5]), (12, 30, [25])]
)
@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1, "local_window_size": 4}, {"do_rotary": 1, "rotary_interleaved": 1}]
)
def test_group_query_attention(check, normal, fresh, past, totals, attributes):
    batch, size = len(totals), 20
    projections = [normal(batch, fresh, heads * size) for heads in (6, 2, 2)]
    caches = [normal(batch, 2, past, size) for _ in range(2)]
    rest = np.array(totals, np.int32) - 1, np.array(max(totals), np.int32), normal(40, 9), normal(40, 9)
    for inputs in (projections, [np.concatenate(projections, 2), None, None]):
        check(
            "com.microsoft.GroupQueryAttention",
            *inputs,
            *caches,
            *rest,
            outputs=3,
            num_heads=6,
            kv_num_heads=2,
            **attributes,
        )


def test_transposed_left_operands(check, normal):
    check("ai.modeleditor.FusedMatMul", normal(2, 20, 9), normal(20, 30), constants=[0], trans_a=1)
    check("Gemm", normal(20, 9), normal(20, 30), transA=1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_once(compiled, normal, dtype):
    inputs = [normal(*shape).astype(dtype) for shape in ((9, 300), (300, 20), (20,), (9, 20))]
    ((y, expected),) = compiled("ai.modeleditor.FusedMatMul", *inputs, constants=[1, 2], steps=EPILOGUE)
    assert y.dtype == dtype
    np.testing.assert_allclose(
        y.astype(float), expected.astype(float), float(ml_dtypes.finfo(dtype).eps), 1e-4
    )


def sound_calls(normal):
    codes, lengths = np.ones((5, 2, 8), np.uint8), [np.int32([5]), np.int32([6])]
    one, scale = codes[0, 0, :1], np.float32([0.5])
    cache, tables = [normal(1, 2, 4, 8)] * 2, [normal(6, 4)] * 2
    return [
        ("Add", [normal(3, 9), normal(3, 9)], {}),
        ("Gemm", [normal(7, 9), normal(9, 5), normal(7, 5)], {}),
        (
            "ai.modeleditor.FusedMatMul",
            [normal(2, 7, 9), normal(2, 9, 5), normal(5), normal(7, 1)],
            {"steps": EPILOGUE},
        ),
        ("MatMulInteger", [codes[0], codes[:, 0].T.copy(), codes[0, 0, :1], codes[:, 0, 0]], {}),
        (
            "com.microsoft.MatMulNBits",
            [normal(3, 32), codes, normal(5, 2), codes[:, 0, :1], None, normal(5)],
            {"K": 32, "N": 5, "block_size": 16},
        ),
        ("Conv", [normal(1, 4, 3, 6), normal(6, 2, 3, 3), normal(6)], {"group": 2}),
        ("Conv", [normal(1, 4, 6), normal(4, 1, 3), normal(4)], {"group": 4}),
        ("ConvTranspose", [normal(1, 4, 6), normal(4, 3, 4), normal(3)], {"strides": (2,)}),
        ("MaxPool", [normal(1, 2, 3, 6)], {"kernel_shape": (3, 3)}),
        ("AveragePool", [normal(1, 2, 3, 6)], {"kernel_shape": (3, 3)}),
        ("Conv", [normal(1, 4, 3, 6), normal(9, 4, 3, 3), normal(9)], {}),
        ("Conv", [normal(1, 9, 6), normal(9, 1, 3), normal(9)], {"group": 9}),
        ("ConvInteger", [codes[None], codes[None, :, :, :3].repeat(3, 0), one, codes[:3, 0, 0]], {}),
        ("QLinearConv", [codes[None], scale, one, codes[None].repeat(3, 0), normal(3), one, scale, one], {}),
        ("QuantizeLinear", [normal(3, 5), normal(5), codes[:, 0, 0]], {}),
        ("BatchNormalization", [normal(2, 3, 9), *[normal(3) ** 2] * 4], {}),
        ("Concat", [normal(2, 3, 9), normal(2, 4, 9)], {"axis": 1}),
        ("Pad", [normal(3, 9), np.int64([1, 0, -1, 2]), normal(1)], {}),
        (
            "LSTM",
            [normal(3, 2, 5), normal(1, 8, 5), normal(1, 8, 2), normal(1, 16), None, *[normal(1, 2, 2)] * 2],
            {},
        ),
        ("LayerNormalization", [normal(3, 9), normal(9), normal(9)], {}),
        ("InstanceNormalization", [normal(2, 3, 9), normal(3), normal(3)], {}),
        ("com.microsoft.SkipLayerNormalization", [normal(1, 3, 9), normal(1, 3, 9), *[normal(9)] * 3], {}),
        (
            "com.microsoft.MultiHeadAttention",
            [normal(2, 3, 8), *[normal(2, 5, 8)] * 2, None, None, normal(2, 2, 3, 5)],
            {"num_heads": 2},
        ),
        (
            "com.microsoft.GroupQueryAttention",
            [normal(1, 2, 32), *[normal(1, 2, 16)] * 2, *cache, *lengths, *tables],
            {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1},
        ),
    ]


def variations(x):
    yield from (x[None], np.asarray(x[0]), np.asarray(x.flat[0]), x + 1)
    for axis, size in enumerate(x.shape):
        yield from (
            x.take(np.arange(length), axis, mode="wrap") for length in {0, 1, size - 1, size + 1, 2 * size}
        )


def test_misshapen_operands_never_reach_native_code(make_node, normal):
    """Native code checks no bounds. With one operand off, it must refuse or agree with the definition."""

    def outcome(function, inputs):
        try:
            with np.errstate(all="ignore"):
                result = function(*inputs)
        except (ValueError, IndexError, TypeError):
            return None
        return result[0] if isinstance(result, tuple) else result

    for op, sound, attributes in sound_calls(normal):
        node = make_node(op, sound, **attributes)
        site = Site(
            node,
            PLANNERS.find(node),
            bind(node),
            plan_copy,
            Resources(1, True, is_forced=True),
            (),
            always=True,
        )
        for position, operand in enumerate(sound):
            for changed in () if operand is None else variations(operand):
                inputs = [*sound[:position], changed, *sound[position + 1 :]]
                actual, expected = outcome(site.run, inputs), outcome(site.definition, inputs)
                context = f"{op}, input {position} of shape {changed.shape}"
                assert (actual is None) == (expected is None), context
                if expected is not None:
                    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=context, strict=True)
