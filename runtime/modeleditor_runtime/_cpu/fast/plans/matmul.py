"""MatMul, Gemm and the quantised products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...._fused import DOMAIN, Step, encode_steps
from ...kernels import MICROSOFT
from ...ops.fused import elementwise
from ...ops.packing import block_parameters
from ..layout import Layout
from ..memory import FLOAT32
from ..native import matvec, sources
from ..products import FEW_ROWS, MatrixProduct
from ..site import Plan, Site, planner
from .elementwise import Chain

_EXACT_DEPTH = 256  # 256 * 255 * 255 is below 2^24


def with_epilogue(
    plan_for: Callable[[str, Sequence[Layout]], Plan | None], steps: str, operands: Sequence[Layout]
) -> Plan | None:
    """Fused if the operands' layouts allow, and else as a second step."""
    try:
        return plan_for(steps, operands)
    except ValueError:
        plain = plan_for("[]", ()) if operands else None
    if plain is None:
        return None
    count = len(operands)
    return lambda *arrays: elementwise(plain(*arrays[:-count]), *arrays[-count:], steps=steps)


def _result(a: Layout, b: Layout) -> Layout:
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError("vectors are left to NumPy")
    return Layout.row_major((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _is_worthwhile(site: Site, c: Layout, a: Layout) -> bool:
    return site.is_worthwhile(c.size * a.shape[-1] // 64)


def _plan_product(site: Site, a: Layout, b: Layout, steps: str, operands: Sequence[Layout]) -> Plan | None:
    c = _result(a, b)
    if not _is_worthwhile(site, c, a):
        return None
    launch, empty, shape = (
        MatrixProduct.batched(site, c, a, b, steps, operands).of_floats(),
        site.empty,
        c.shape,
    )

    def run(*arrays: np.ndarray) -> np.ndarray:
        y = empty(shape)
        launch(y, *arrays)
        return y

    return run


def _oriented(x: Layout, is_transposed: int) -> Layout:
    if x.ndim < 2:
        raise ValueError("vectors are left to NumPy")
    return x.swap() if is_transposed else x


def _left(a: Layout, is_transposed: int) -> Layout:
    a = _oriented(a, is_transposed)
    if is_transposed and a.shape[-1] > 1 and a.strides[-1] != 1:
        raise ValueError("no copy would make the rows contiguous")
    return a


@planner("MatMul")
@planner("FusedMatMul", domain=DOMAIN)
def plan_matmul(
    site: Site, a: Layout, b: Layout, *operands: Layout, steps: str = "[]", trans_a: int = 0, trans_b: int = 0
) -> Plan | None:
    a, b = _left(a, trans_a), _oriented(b, trans_b)
    return with_epilogue(lambda steps, operands: _plan_product(site, a, b, steps, operands), steps, operands)


@planner("Gemm", since=7)
def plan_gemm(
    site: Site, a: Layout, b: Layout, c: Layout | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Plan | None:  # fmt: skip
    if b.ndim != 2 or (c is not None and beta == 0):
        return None
    steps = [Step("Scale", (0,), {"factor": alpha})]
    if c is not None:
        steps += [Step("Scale", (1,), {"factor": beta}), Step("Add", (2, 3), {})]
    text = "[]" if c is None and alpha == 1 else encode_steps(steps)
    return _plan_product(site, _left(a, transA), _oriented(b, transB), text, [] if c is None else [c])


@planner("MatMulInteger", mixed_types=True)
def plan_matmul_integer(
    site: Site, a: Layout, b: Layout, a_zero: Layout | None = None, b_zero: Layout | None = None
) -> Plan | None:
    c = _result(a, b)
    if {a.dtype.name, b.dtype.name} - {"int8", "uint8"} or not _is_worthwhile(site, c, a):
        return None
    if (a_zero and a_zero.shape not in ((), (1,))) or (
        b_zero and b_zero.shape not in ((), (1,), b.shape[-1:])
    ):
        return None
    product = MatrixProduct.batched(site, c, Layout.row_major(a.shape), b.dense_rows())
    launch = product.blocked(sources.byte_rows, b.dtype.kind == "u", exact_depth=_EXACT_DEPTH)

    def run(
        a: np.ndarray, b: np.ndarray, a_zero: np.ndarray | None = None, b_zero: np.ndarray | None = None
    ) -> np.ndarray:
        y, centred = site.empty(c.shape, np.dtype(np.int32)), site.empty(a.shape)
        np.subtract(a, 0 if a_zero is None else a_zero, centred, dtype=np.float32)
        launch(y, centred, b, np.full(b.shape[-1], 0 if b_zero is None else b_zero, np.float32))
        return y

    return run


@planner("MatMulNBits", domain=MICROSOFT, mixed_types=True)
def plan_matmul_n_bits(
    site: Site, a: Layout, b: Layout, scales: Layout, zero_points: Layout | None = None,
    blocks: Layout | None = None, bias: Layout | None = None, *,
    K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0, weight_prepacked: int = 0,
) -> Plan | None:  # fmt: skip
    if any(x and x.dtype != FLOAT32 for x in (a, scales, bias)) or b.dtype != np.uint8 or blocks:
        return None
    if bits not in (2, 4, 8) or block_size not in (16, 32, 64, 128, 256) or K % block_size:
        return None
    words = K * bits // 32
    weights = Layout((K, N), (0, words))
    c = _result(a, weights)
    if b.size != 4 * words * N or scales.size != N * K // block_size or (bias and bias.shape != (N,)):
        return None
    if not site.is_worthwhile(K * N):
        return None
    for parameter in (b, scales):
        parameter.dense()
    product = MatrixProduct.batched(site, c, a, weights, operands=[bias] if bias else [])
    if bias:
        product.epilogue = Chain(encode_steps([Step("Add", (0, 1), {})]), [0, 5])
    if product.c.shape[2] <= FEW_ROWS and N > 1:
        launch = product.streamed(matvec.block_dot_products, bits, block_size)
    else:
        launch = product.blocked(sources.block_codes, bits, block_size, depth_unit=block_size)
    is_fixed = zero_points is None or site.is_constant(zero_points)

    def run(
        a: np.ndarray, b: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None = None,
        blocks: None = None, bias: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        def unpack() -> np.ndarray:
            return block_parameters(b, scales, zero_points, K, N, bits, block_size)[2].astype(np.float32, "C")

        y = site.empty(c.shape)
        launch(y, a, b, scales, site.derived("zero points", unpack) if is_fixed else unpack(), bias)
        return y

    return run
