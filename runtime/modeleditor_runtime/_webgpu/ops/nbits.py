"""MatMulNBits: a product with weights quantised in blocks, which stay quantised in memory."""

from __future__ import annotations

from ..._operators.microsoft import blocks_per_column, decline_matmul_n_bits, require_block_indices
from ..._operators.operands import require_shape
from ..kernels.fusion import chain
from ..kernels.map import elementwise
from ..kernels.products.matmul import matmul
from ..kernels.products.product import Source, product
from ..shaders.elements import F32, FLOATS, I32, U2, U4, U8, U32
from ..tracing import Builder, Node, Tensor, View, ceil_div, operator

_CODES = {2: U2, 4: U4, 8: U8}


def _unsupported_layout(node: Node) -> str | None:
    bits, block_size = node.attributes.get("bits", 4), node.attributes["block_size"]
    if bits not in _CODES or block_size < 16 or block_size % 16:
        return f"blocks of {block_size} codes of {bits} bits are not supported"
    return decline_matmul_n_bits(node)


@operator("MatMulNBits", domain="com.microsoft", types=FLOATS | {U8, I32}, declines=_unsupported_layout)
def matmul_n_bits(
    b: Builder,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_of: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    require_shape(x, "A", (*x.shape[:-1], K))
    require_shape(bias, "bias", [N])
    # Empty weights stand for a projection that is left out.
    blocks = blocks_per_column(codes, scales, zeros, K, N, bits, block_size) if codes.size else 0
    zeros_per_column = blocks
    if zeros is not None and blocks and zeros.dtype == U8:
        zeros_per_column = ceil_div(blocks * bits, 8) * 8 // bits
        zeros = b.reinterpret(zeros, _CODES[bits], [zeros.size * 8 // bits])
    epilogue = chain("[]", [], None if bias is None else bias.view())

    if block_of is not None and blocks:
        require_block_indices(block_of, K)
        # Blocks that are scattered along K cannot be streamed, so the weights are expanded.
        fields = b.reinterpret(codes, _CODES[bits], [N, blocks * block_size]).view().slice(1, 0, K)
        zero = f"{2 ** (bits - 1)}.0" if zeros is None else "f32(load_zeros(column * u.zeros + u32(block)))"
        weights = elementwise(
            b,
            f"(f32(code) - {zero}) * load_scales(column * u.blocks + u32(block))",
            F32,
            {"code": fields, "block": block_of.view().slice(0, 0, K)},
            {"inner": K, "blocks": blocks, "zeros": zeros_per_column},
            statements="let column = index / u.inner; if (u32(block) >= u.blocks) { fault(); }",
            tables={"scales": scales} | ({} if zeros is None else {"zeros": zeros}),
            fault="g_idx names a block that does not exist",
        )
        return matmul(b, x, weights, epilogue, transpose_right=True)

    y = b.result(x.dtype, [*x.shape[:-1], N])
    rows = y.size // max(N, 1)
    source = Source(
        "blocks",
        {"right": b.reinterpret(codes, U32, [codes.size // 4]), "scales": scales, "zeros": zeros},
        (),
        {"inner": K, "zeros_per_column": zeros_per_column},
        {"bits": bits},
        step=4 if bits == 8 else 8,
    )
    left = View(x, (rows, blocks, block_size), (K, block_size, 1))
    product(b, left, source, y.reshape([rows, N]).view(), epilogue.arranged(b, y.shape, (rows, N)))
    return y
