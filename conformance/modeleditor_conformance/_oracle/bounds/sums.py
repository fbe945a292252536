"""Sums and products of many terms: reductions, matrix products, convolutions, pools and scatters.

Each of these operators, given the magnitudes of its operands, computes the sum of its terms' magnitudes.
That one evaluation bounds the rounding of any order of summation, and a second carries the inputs' errors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..estimate import OPEN, Array, as_real, integer_range, magnitude, open_where
from ..site import Site
from .movement import moved
from .order import extremum
from .registry import bound

SHORT_SUM = 8
"""How many roundings to a half type a sum may spend before it must use float32."""


def sum_error(
    site: Site,
    operands: Sequence[int],
    terms: int,
    *,
    half_steps: int = 0,
    headroom: float = 1.0,
    whole_numbers_are_exact: bool = False,
    **attributes: Any,
) -> Any:
    """`half_steps` counts the roundings to the stored type; partial sums reach `headroom` times the total."""
    given = site.given(operands)
    if not site.exact_apart_from(given):
        site.shape_open = True
        return OPEN
    sizes = {index: magnitude(estimate.value) for index, estimate in given.items()}
    total = widest = as_real(site.run(sizes, **attributes)[0])
    if not site.is_exact:
        widest = as_real(site.run({i: sizes[i] + given[i].error for i in given}, **attributes)[0])
    carried = np.abs(widest - total) if widest is not total else 0.0
    if limits := integer_range(site.dtypes[0]):
        return open_where(widest * headroom >= limits[1], np.ceil(carried))

    precision, result = site.precision, site.result
    # An optimiser may fold a neighbouring node into the weights, and round them again.
    half_steps += 2 * site.in_graph
    roundings = half_steps + min(terms, SHORT_SUM)
    relative = (terms + 3 + 4 * site.in_graph) * precision.working_unit + roundings * precision.half_unit
    error = carried + widest * math.expm1(min(relative, 50)) + precision.rounding(result)
    error = error + terms * precision.underflow
    may_be_exact = whole_numbers_are_exact and site.is_exact and not site.in_graph
    if may_be_exact and all(np.array_equal(size, np.rint(size)) for size in sizes.values()):
        error = np.where((total * precision.unit < 1) & precision.represents(result), 0.0, error)
    largest = precision.largest if half_steps or precision.wgsl else precision.working_largest
    error = open_where(widest * (headroom * (1 + relative)) > largest, error)
    # Whether infinity times an uncertain factor is NaN, and which sign it has, cannot be told.
    return open_where(~np.isfinite(result), error) if site.in_graph and len(given) > 1 else error


def reduced_count(site: Site) -> int:
    return site.inputs[0].value.size // max(site.result.size, 1)


def _rounded_to_integer(site: Site, error: Any) -> Any:
    """ONNX does not say how the mean or the norm of integers is rounded, nor in what type it is found."""
    if not integer_range(site.dtypes[0]) or site.shape_open:
        return error
    real = site.run({0: site.inputs[0].real})[0]
    return open_where(np.isnan(real), error + (real != np.rint(real)) + np.floor(np.abs(real) * 2.0**-23))


@bound("ReduceSum", "ReduceL1", "ReduceSumSquare")
def reduce_sum(site: Site) -> Any:
    return sum_error(site, [0], reduced_count(site), whole_numbers_are_exact=True)


@bound("ReduceMean", "GlobalAveragePool")
def reduce_mean(site: Site) -> Any:
    count = reduced_count(site)
    return _rounded_to_integer(site, sum_error(site, [0], count + 2, headroom=count)) if count else OPEN


def _window(site: Site) -> int:
    return math.prod(site.attribute("kernel_shape"))


@bound("AveragePool")
def average_pool(site: Site) -> Any:
    error = sum_error(site, [0], _window(site) + 2, headroom=_window(site))
    covered = site.run({0: np.ones(site.inputs[0].value.shape)})[0]
    return error if site.attribute("count_include_pad") else open_where(~(covered > 0), error)


@bound("ReduceL2", "LpPool", "GlobalLpPool")
def norm(site: Site) -> Any:
    order = site.attribute("p", 2)
    count = _window(site) if site.node.op_type == "LpPool" else reduced_count(site)
    size = magnitude(site.result)
    if limits := integer_range(site.dtypes[0]):
        real = site.run({0: site.inputs[0].real})[0]
        return open_where(real**2 >= limits[1], _rounded_to_integer(site, sum_error(site, [0], count)))
    precision = site.precision
    # The powers may overflow or underflow in the working type, though their root would not.
    error = sum_error(site, [0], count + 8) + (count * precision.working_underflow) ** (1 / order)
    if site.node.op_type != "ReduceL2":
        # The exponent 1 / p may be rounded to the stored type.
        per_logarithm = 8 * precision.working_unit + precision.half_unit
        error = error + size * (32 * precision.working_unit + per_logarithm * magnitude(np.log(size)))
    return open_where((size + error) ** order > precision.working_largest, error)


@bound("CumSum")
def cumulative_sum(site: Site) -> Any:
    length = site.inputs[0].value.shape[site.inputs[1].value.item()]
    return sum_error(site, [0], length, half_steps=length, whole_numbers_are_exact=True)


@bound("Sum", "Mean")
def variadic_sum(site: Site) -> Any:
    count = len(site.inputs)
    headroom = count if site.node.op_type == "Mean" else 1
    return sum_error(site, range(count), count + 2, half_steps=count + 1, headroom=headroom)


@bound("Col2Im")
def column_to_image(site: Site) -> Any:
    overlap = math.prod(site.inputs[2].value.tolist())
    return sum_error(site, [0], overlap, half_steps=overlap) if site.inputs[0].dtype.kind not in "bO" else 0.0


def _with_partial_products(site: Site, operands: Sequence[int], terms: int, error: Any, stored: bool) -> Any:
    """Some order of multiplication may overflow, or underflow, where the whole product does not."""
    if site.shape_open:
        return error
    large = {i: np.maximum(magnitude(x.value) + x.error, 1) for i, x in site.given(operands).items()}
    peak = as_real(site.run(large)[0])
    if limits := integer_range(site.dtypes[0]):
        return open_where(peak >= limits[1], error)
    precision = site.precision
    stored = stored or precision.wgsl
    largest = precision.largest if stored else precision.working_largest
    underflow = precision.underflow if stored else precision.working_underflow
    return open_where((peak > largest) | ~np.isfinite(site.result), error + terms * underflow * peak)


@bound("ReduceProd", "CumProd")
def product(site: Site) -> Any:
    running = site.node.op_type == "CumProd"
    terms = site.inputs[0].value.shape[site.inputs[1].value.item()] if running else reduced_count(site)
    error = sum_error(site, [0], 2 * terms, half_steps=terms * running)
    return _with_partial_products(site, [0], terms, error, running)


@bound("MatMul")
def matrix_product(site: Site) -> Any:
    return sum_error(site, [0, 1], site.inputs[0].value.shape[-1], whole_numbers_are_exact=True)


@bound("GroupedMatMul")
def grouped_product(site: Site) -> Any:
    return sum_error(site, [0, 1, 3], site.inputs[0].value.shape[-1] + 1, half_steps=len(site.inputs) - 3)


@bound("Gemm")
def gemm(site: Site) -> Any:
    alpha, beta = site.attribute("alpha"), site.attribute("beta")
    terms = site.inputs[1].value.shape[1 if site.attribute("transB") else 0]
    half_steps = (site.input(2) is not None) + 2 * (alpha != 1 or beta != 1)
    headroom = 1 / min(abs(alpha) or 1, 1)
    scales = {"alpha": abs(alpha), "beta": abs(beta)}
    error = sum_error(site, [0, 1, 2], terms + 3, half_steps=half_steps, headroom=headroom, **scales)
    if integer_range(site.dtypes[0]):  # Nothing says how integers are scaled by a float.
        return error if alpha == 1 and beta in (0, 1) else OPEN
    error = error + abs(alpha) * terms * site.precision.underflow
    if alpha == 0:  # The product may be computed all the same, and overflow.
        error = open_where(np.isinf(sum_error(site, [0, 1, 2], terms, alpha=1.0, beta=0.0)), error)
    if alpha == 0 or (beta == 0 and site.node.version < 29):  # BLAS skips what a zero multiplies.
        return error if _all_finite(site, range(3)) else OPEN
    return error


def _all_finite(site: Site, operands: Sequence[int]) -> bool:
    return all(np.isfinite(given.real).all() for given in site.given(operands).values())


@bound("Conv", "ConvTranspose")
def convolution(site: Site) -> Any:
    if not _all_finite(site, [1]):  # Padding may be skipped, or multiplied as zeros.
        return OPEN
    shape = site.inputs[1].value.shape
    channels = shape[1] if site.node.op_type == "Conv" else shape[0] // site.attribute("group")
    return sum_error(site, [0, 1, 2], channels * math.prod(shape[2:]) + 1, half_steps=len(site.inputs) - 2)


@bound("Einsum")
def einsum(site: Site) -> Any:
    operands = range(len(site.inputs))
    ones = {index: np.ones(site.inputs[index].value.shape) for index in operands}
    terms = int(site.run(ones)[0].max(initial=0))
    error = sum_error(site, operands, terms + len(operands), half_steps=2 * len(operands) - 2)
    if len(operands) == 1:
        return error
    # Operands may be summed on their own first, or multiplied in any order.
    return _with_partial_products(site, operands, terms, error, stored=True)


@bound("ScatterElements", "ScatterND", "Scatter", computes=False)
def scatter(site: Site) -> Any:
    data, indices, updates = site.inputs
    reduction = site.attribute("reduction", "none")
    if not indices.is_exact:
        site.undefined = "rounding decides an index"
        return OPEN
    hits = _hits(site, data.value.shape, updates.value.shape)
    if reduction == "none":  # Which of two updates to one element wins is left open.
        return open_where(hits > 1, moved(site, [0, 2])[0])
    if data.value.dtype.kind in "bO":
        return 0.0 if site.is_exact else OPEN
    if reduction in ("max", "min"):
        error = extremum(site, [0, 2], smallest=reduction == "min")
    else:
        terms = int(hits.max(initial=0)) + 1
        headroom = terms if reduction == "mean" else 1
        error = sum_error(site, [0, 2], 2 * terms, half_steps=terms + 1, headroom=headroom)
        if reduction == "mul":
            error = _with_partial_products(site, [0, 2], terms, error, stored=True)
    if site.precision.wgsl and data.is_float:
        tiny = site.precision.smallest_normal
        error = open_where(~np.isfinite(site.result), error + tiny)
    return np.where(hits > 0, error, data.error)


def _hits(site: Site, data_shape: tuple[int, ...], updates_shape: tuple[int, ...]) -> Array:
    """How many updates land on each element."""
    return site.run({0: np.zeros(data_shape), 2: np.ones(updates_shape)}, reduction="add")[0]
