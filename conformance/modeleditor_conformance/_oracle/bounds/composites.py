"""Operators of many steps: attention, recurrences, sampling and losses. Most refine the default bound."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ..definitions.microsoft_attention import resident
from ..estimate import OPEN, distance, magnitude, open_where
from ..precision import precision_of
from ..site import Site
from .functions import SATURATING_ULPS
from .probing import probe
from .registry import bound

_REMEMBERED_STEPS = 4
_MASK_INPUT = {
    "Attention": 3,
    "com.microsoft.Attention": 5,
    "com.microsoft.MultiHeadAttention": 5,
    "com.microsoft.GroupQueryAttention": 10,
}


@bound(*_MASK_INPUT)
def attention(site: Site) -> Any:
    # The function body finds the scale in float32, whatever the tensors' type.
    coarsest = np.dtype(np.float32)
    if chosen := site.attribute("softmax_precision"):
        coarsest = min(coarsest, ir.DataType(chosen).numpy(), key=lambda dtype: dtype.itemsize)
    errors = probe(site, masks=[_MASK_INPUT[site.operator]], coarsest=coarsest, stores_products=True)
    if site.node.op_type != "GroupQueryAttention" or not isinstance(errors, tuple):
        return errors
    # Past each sequence's length, the queries are padding and the caches hold anything.
    lengths = site.inputs[5].value.reshape(-1, 1) + 1
    counts = site.input(16)
    queries = np.arange(site.result.shape[1]) >= (counts.value.reshape(-1, 1) if counts else lengths)
    masks = [queries[:, :, None], queries[:, None, :, None]]
    rows = _cache_length(site)
    if site.attribute("sliding_window_cache"):
        rows = site.inputs[3].value.shape[2]
        lengths = resident(lengths, rows, site.attribute("local_window_size"))
    masks[1:1] = [(np.arange(rows) >= lengths)[:, None, :, None]] * 2
    return tuple(map(open_where, masks, errors))


def _cache_length(site: Site) -> int:
    past = site.input(3)
    return max(site.inputs[6].value.item(), past.value.shape[2] if past else 0)


@bound("LSTM", "GRU", "RNN")
def recurrent(site: Site) -> Any:
    errors = probe(site, floor=1.0, stores_products=True)
    if not isinstance(errors, tuple):
        return errors
    # Unbounded gates let the state grow until its products overflow, and that spreads to all later steps.
    if any(np.any(result**2 > site.precision.largest) for result in site.results if result is not None):
        return OPEN
    # Each step passes its state through a gate and an activation, whose errors are absolute.
    steps = site.inputs[0].value.shape[site.attribute("layout", 0)]
    gates = min(steps, _REMEMBERED_STEPS) * 4 * SATURATING_ULPS * site.precision.working_unit
    return tuple(
        error if result is None else error + gates * np.maximum(magnitude(result), 1)
        for error, result in zip(errors, site.results, strict=True)
    )


@bound("Det")
def determinant(site: Site) -> Any:
    (x,) = site.inputs
    size, precision = x.value.shape[-1], site.precision
    # Elimination errs by a few roundings of a column's largest entry; Hadamard's inequality does the rest.
    entries = np.abs(x.value)
    slack = x.error + entries.max(-2, keepdims=True, initial=0) * (8 * size * precision.working_unit)
    norms, slack_norms = (np.linalg.norm(part, axis=-2) for part in np.broadcast_arrays(entries, slack))
    volume, peak = norms.prod(-1), np.maximum(norms, 1).prod(-1)
    error = (norms + slack_norms).prod(-1) - volume + precision.rounding(site.result)
    # It may be the exponential of a sum of logarithms.
    error = error + magnitude(site.result) * precision.working_unit * 4 * magnitude(np.log(norms)).sum(-1)
    return open_where(~(peak < precision.working_largest), error + peak * precision.working_underflow)


@bound("GridSample")
def grid_sample(site: Site) -> Any:
    x, grid = site.inputs
    if not x.is_float and site.attribute("mode") != "nearest":  # Nothing says how integers are rounded.
        return OPEN
    if (magnitude(grid.value) * max(x.value.shape[2:]) >= 2**31).any():
        return OPEN
    error = probe(site, offsets={1: 2.0})
    if not isinstance(error, tuple):
        return error
    if site.attribute("mode") != "nearest":
        # Nothing says whether a point outside is moved to the border first, or each of its neighbours.
        ambiguous = "cubic" in site.attribute("mode") and site.attribute("padding_mode") == "border"
        outside = (np.abs(grid.value) > 1).any(-1)[:, None]
        peak = magnitude(x.value).max(initial=0)
        return open_where(outside & ambiguous, error[0] + 64 * site.precision.working_unit * peak)
    # A point may lie on a tie in several axes at once, and fall to any corner.
    precision = precision_of(grid.dtype, site.arithmetic)
    slack = grid.error + precision.rounding(magnitude(grid.value) + 2, 4)
    spread = error[0]
    for corner in np.ndindex((2,) * grid.value.shape[-1]):
        moved = site.run({1: grid.value + slack * (2 * np.array(corner) - 1)})[0]
        spread = np.maximum(spread, distance(site.result, moved) + np.max(x.error, initial=0))
    return spread


@bound("DeformConv")
def deformable_convolution(site: Site) -> Any:
    return probe(site, offsets={2: float(max(site.inputs[0].value.shape[2:]))}, degree=3)


@bound("RoiAlign")
def region_align(site: Site) -> Any:
    x, regions = site.inputs[:2]
    peak = float(magnitude(x.value).max(initial=0))
    error = probe(site, offsets={1: float(magnitude(regions.value).max(initial=0)) + 1}, floor=peak)
    if site.attribute("mode") != "max" or not isinstance(error, tuple):
        return error
    # The text and the example differ on whether the samples are interpolated first, and both have followers.
    (by_example,), (by_text,) = (site.run({}, mode=mode) for mode in ("max", "max of samples"))
    return 4 * error[0] + distance(by_example, by_text)


@bound("MaxRoiPool")
def region_pool(site: Site) -> Any:
    # The first column numbers the images.
    return probe(site, weights={1: np.array([0, 1, 1, 1, 1])}) if site.inputs[1].is_exact else OPEN


@bound("AffineGrid")
def affine_grid(site: Site) -> Any:
    theta = site.inputs[0]
    if not site.inputs[1].is_exact:
        site.shape_open = True
    # The base grid lies in [-1, 1], and may be built in float32 by repeated addition.
    unit = max(site.precision.unit, 2.0**-24) * (8 + max(site.result.shape[1:-1]))
    row_error = (np.abs(theta.value) * unit + theta.error).sum(-1) + site.precision.underflow
    return np.expand_dims(row_error, tuple(range(1, site.result.ndim - 1)))


@bound("SoftmaxCrossEntropyLoss")
def cross_entropy(site: Site) -> Any:
    weights = site.input(2)
    return probe(site, floor=max(1.0, float(magnitude(weights.value).max(initial=0)) if weights else 1.0))


@bound(*(f"ai.onnx.preview.training.{name}" for name in ("Adagrad", "Adam", "Momentum")))
def optimiser_step(site: Site) -> Any:
    # The attributes are float32, and so is what is computed from them alone.
    errors = probe(site, coarsest=np.dtype(np.float32))
    count = site.inputs[1].value.item()
    if site.node.op_type != "Adam" or count <= 0 or not isinstance(errors, tuple):
        return errors
    # The correction of the rate cancels in 1 - beta**T.
    drift = sum(
        2.0**-22 / np.abs(1 - np.float64(site.attribute(name)) ** count) for name in ("alpha", "beta")
    )
    moved = site.run({0: site.inputs[0].value * (1 + drift)})
    return tuple(error + distance(*pair) for error, *pair in zip(errors, site.results, moved, strict=False))


@bound("LRN")
def local_response(site: Site) -> Any:
    error = probe(site)
    x = site.inputs[0].value
    if not isinstance(error, tuple) or not x.size:
        return error
    # The window's sum may be kept running along the channels, by adding one square and removing another.
    drift = 2 * x.shape[1] * site.precision.working_unit * (x * x).sum(1, keepdims=True)
    shift = abs(site.attribute("alpha")) / site.attribute("size") * drift
    base = np.abs(x / site.result) ** (1 / site.attribute("beta")) if site.attribute("beta") else np.inf
    growth = np.expm1(-abs(site.attribute("beta")) * np.log1p(-shift / base))
    return error[0] + np.where(x == 0, 0.0, np.abs(site.result) * growth)


@bound(*(f"ai.onnx.ml.{name}" for name in ("CategoryMapper", "Imputer", "LabelEncoder", "OneHotEncoder")))
def look_up(site: Site) -> Any:
    if not site.is_exact:
        return OPEN
    if site.result.dtype.kind != "f":
        return 0.0
    return site.precision.rounding(site.result) * (site.inputs[0].dtype == np.float64)


@bound("ai.onnx.ml.DictVectorizer")
def dictionary_to_tensor(site: Site) -> Any:
    # The text says 1-D. onnxruntime gives one row, and converted pipelines rely on that.
    site.may_be_flat = True
    # The map holds Python floats, which are rounded to its declared type on their way in.
    return site.precision.rounding(site.result) if site.dtypes[0].kind == "f" else 0.0


_MODELS = ("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Scaler")
_TREES = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")


@bound(*(f"ai.onnx.ml.{name}" for name in _MODELS + _TREES))
def learnt_model(site: Site) -> Any:
    """The weights are attributes, which cannot be probed, so their sizes set the floor."""
    is_tree = site.node.op_type.startswith("Tree")
    names = ("intercepts", "rho", "base_values", "class_weights", "target_weights", "leaf_weights")
    floor = sum(float(magnitude(np.asarray(site.attribute(name, 0.0))).max(initial=0)) for name in names)
    if "SVM" in site.node.op_type:
        floor += float(np.abs(site.attribute("coefficients", ())).sum())
    # A tree only compares its input, so a value on a threshold goes one way.
    errors = probe(site, weights={0: 0} if is_tree else None, floor=floor, coarsest=np.dtype(np.float32))
    is_transformed = site.attribute("post_transform") not in (None, "NONE")
    if not (is_transformed and isinstance(errors, tuple) and len(errors) == 2):
        return errors
    # A label may be chosen after the transform, which can saturate several scores alike.
    scores, error = site.results[1], errors[1]
    rivals = scores + error >= (scores - error).max(-1, keepdims=True, initial=-np.inf)
    return open_where(rivals.sum(-1) > 1, errors[0]), error


@bound("com.microsoft.MoE", "com.microsoft.QMoE")
def mixture(site: Site) -> Any:
    # The logits are compared as they are, so only their own error can change which experts are chosen.
    errors = probe(site, weights={1: 0}, stores_products=True)
    logits, k = site.inputs[1], site.attribute("k", 1)
    if not isinstance(errors, tuple) or k >= logits.value.shape[1]:
        return errors
    ranked = np.sort(logits.value)
    is_tied = ranked[:, -k] - ranked[:, -k - 1] <= 2 * logits.dense_error().max(1)
    return open_where(is_tied.reshape(*site.result.shape[:-1], 1), errors[0])


@bound("com.microsoft.SparseAttention")
def sparse_attention(site: Site) -> Any:
    errors = probe(site, stores_products=True)
    if not isinstance(errors, tuple):
        return errors
    # Past each sequence's length, the queries are padding and the caches hold anything.
    lengths = site.inputs[8].value[:, None]
    queries, keys = (
        np.arange(count) >= lengths for count in (site.result.shape[1], site.results[1].shape[2])
    )
    return tuple(map(open_where, [queries[:, :, None], *[keys[:, None, :, None]] * 2], errors))
