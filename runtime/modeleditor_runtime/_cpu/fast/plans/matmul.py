"""MatMul, Gemm and the quantised products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...._interface.fused import DOMAIN, ChainStep, encode_steps
from ...._operators.kernels import MICROSOFT
from ...._operators.numpy.fused import elementwise
from ...._operators.numpy.packing import block_parameters
from ...._operators.operands import require_rank
from ...._operators.requirements import product_shape
from ..chains import Chain
from ..layout import Layout
from ..memory import FLOAT32
from ..native import matvec, sources
from ..native.tasks import SCRATCH_FLOATS
from ..pool import Launch
from ..products import FEW_ROWS, MatrixProduct
from ..site import Plan, Site, planner, replayable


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
    return Layout.row_major(product_shape(a.shape, b.shape))


def _is_worthwhile(site: Site, c: Layout, a: Layout) -> bool:
    return site.is_worthwhile(c.size * a.shape[-1] // 64)


def _plan_product(site: Site, a: Layout, b: Layout, steps: str, operands: Sequence[Layout]) -> Plan | None:
    c = _result(a, b)
    if not _is_worthwhile(site, c, a):
        return None
    return site.filling(c, MatrixProduct.batched(site, c, a, b, steps, operands).of_floats())


def _oriented(x: Layout, is_transposed: int) -> Layout:
    require_rank(x, "a matrix", 2)
    return x.swap()._replace(is_transposed=True) if is_transposed else x


@planner("MatMul")
@planner("FusedMatMul", domain=DOMAIN)
def plan_matmul(
    site: Site, a: Layout, b: Layout, *operands: Layout, steps: str = "[]", trans_a: int = 0, trans_b: int = 0
) -> Plan | None:
    a, b = _oriented(a, trans_a), _oriented(b, trans_b)
    return with_epilogue(lambda steps, operands: _plan_product(site, a, b, steps, operands), steps, operands)


@planner("Gemm", since=7)
def plan_gemm(
    site: Site, a: Layout, b: Layout, c: Layout | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Plan | None:  # fmt: skip
    if b.ndim != 2 or (c is not None and beta == 0):
        return None
    steps = [ChainStep("Scale", (0,), {"factor": alpha})]
    if c is not None:
        steps += [ChainStep("Scale", (1,), {"factor": beta}), ChainStep("Add", (2, 3), {})]
    text = "[]" if c is None and alpha == 1 else encode_steps(steps)
    return _plan_product(site, _oriented(a, transA), _oriented(b, transB), text, [] if c is None else [c])


def launch_block_codes(
    product: MatrixProduct, bits: int, block_size: int, has_zero_points: bool = True
) -> Launch:
    """It takes C, A, the codes, and float32 scales and zero points for each column and block."""
    if product.c.shape[2] <= FEW_ROWS and product.c.shape[3] > 1 and product.a.shape[3] < SCRATCH_FLOATS // 2:
        return product.streamed(matvec.block_dot_products, bits, block_size, has_zero_points)
    return product.blocked(sources.block_codes, bits, block_size, depth_unit=block_size)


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
        product.epilogue = Chain(encode_steps([ChainStep("Add", (0, 1), {})]), [0, 5])
    launch = launch_block_codes(product, bits, block_size, bool(zero_points))
    keep = site.keeper("zero points", zero_points or scales)

    @replayable
    def run(
        a: np.ndarray, b: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None = None,
        blocks: None = None, bias: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        def unpack() -> np.ndarray:
            return block_parameters(b, scales, zero_points, K, N, bits, block_size)[2].astype(np.float32, "C")

        y = site.empty(c.shape)
        launch(y, a, b, scales, keep(unpack), bias)
        return y

    return run
