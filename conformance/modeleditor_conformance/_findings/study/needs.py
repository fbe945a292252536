"""What a fault needs of its case, found by taking one thing away at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

import modeleditor as me
from modeleditor.internal import find_schema, latest_version

from ..._cases.trial import Trial
from ..._cases.variants import all_nodes, copy_model, is_float, operator_of, with_weights_fed
from ..._claims.traits import plain_attribute, signature_of
from ..shrinking.graphs import checked, with_operands
from ..shrinking.tensors import data_operands
from ..shrinking.types import retyped
from .experiments import Experiments

_USUAL = tuple(map(np.dtype, ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")))
_RARE = tuple(map(np.dtype, ("float64", ml_dtypes.bfloat16, "int16", "uint16", "uint32", "uint64")))
_FIRST_OPSET, _MOST_NODES, _MANY_TYPES = 7, 4, 9
_LARGE, _HUGE, _TINY = 16, 2**16, 1e-6


class Need(NamedTuple):
    name: str
    """The same for all cases that need it."""
    text: str
    is_exotic: bool = False


Shown = dict[str, bool | None]
Variant = tuple[Need, Trial | None]


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def type_needs(experiments: Experiments) -> tuple[Shown, Need | None]:
    """Whether each type fails. A pass in another family says little, as the values do not carry over."""
    if (own := experiments.failure.subject.main_type) is None or own not in (*_USUAL, *_RARE):
        return {}, None if own is None else Need("", "string" if own.kind == "O" else own.name, True)
    shows = {
        dtype: dtype == own or experiments.shows(checked(retyped(experiments.trial, own, dtype)))
        for dtype in (*_USUAL, *_RARE)
        if dtype == own or bool not in (dtype, own)
    }
    failing = [dtype for dtype in shows if shows[dtype]]
    right = [dtype.name for dtype in shows if shows[dtype] is False and is_float(dtype) == is_float(own)]
    is_any = len(failing) > _MANY_TYPES and not right
    text = ("any type" if is_any else listed([dtype.name for dtype in failing])) + (
        f", and not {listed(right)}" if right else ""
    )
    alike = {d.name: shown for d, shown in shows.items() if shown or is_float(d) == is_float(own)}
    return alike, Need("", text, set(failing).isdisjoint(_USUAL))


def opset_need(experiments: Experiments) -> Need | None:
    model, claims = experiments.trial.model, experiments.target.claims
    operators = {node.op_type for node in all_nodes(model.graph) if not node.domain} - {"Constant"}
    if not operators or any(node.domain for node in model.graph.node):
        return None
    (own,) = (entry.version for entry in model.opset_import if not entry.domain)

    def versions(opset: int) -> list[int | None]:
        """None for an operator that the opset lacks, or that is not claimed in it."""
        schemas = {op_type: find_schema(op_type, "", opset) for op_type in sorted(operators)}
        return [
            schema.since_version
            if schema and (not claims or ((of := claims.limits_of(name)) and of.allows(f"opset {opset}")))
            else None
            for name, schema in schemas.items()
        ]

    spans: list[tuple[bool | None, list[int]]] = []
    for key, same in itertools.groupby(range(_FIRST_OPSET, (latest_version("") or own) + 1), versions):
        opsets = list(same)
        shows = own in opsets or (experiments.shows(_in_opset(experiments, opsets[0])) if all(key) else None)
        spans.append((shows, opsets))

    def ranges(wanted: bool) -> list[str]:
        runs = (list(run) for shows, run in itertools.groupby(spans, lambda span: span[0]) if shows is wanted)
        return [" to ".join(map(str, dict.fromkeys((run[0][1][0], run[-1][1][-1])))) for run in runs]

    failing, right = listed(ranges(True)), listed(ranges(False))
    return Need(
        "", f"opset{'s' * (not failing.isdecimal())} {failing}" + (f", and not {right}" if right else "")
    )


def _in_opset(experiments: Experiments, opset: int) -> Trial | None:
    def relabel(model: ModelProto) -> None:
        for entry in model.opset_import:
            entry.version = entry.version if entry.domain else opset
        model.ir_version = max(helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), 4)

    def operators(model: ModelProto) -> set[str]:
        return set(map(operator_of, all_nodes(model.graph))) - {"Constant"}

    with contextlib.suppress(me.ModelError):
        converted = me.load(experiments.trial.model)
        converted.convert_opset(opset)
        if operators(model := converted.to_proto()) == operators(experiments.trial.model):
            relabel(model)
            return dataclasses.replace(experiments.trial, model=model)
    return experiments.edited(relabel)


def variants(experiments: Experiments) -> Iterator[list[Variant]]:
    """For each thing that the case has, trials without it. The first of them that passes names the need."""
    nodes = experiments.trial.model.graph.node
    for position, node in enumerate(nodes if len(nodes) <= _MOST_NODES else ()):
        if node.op_type != "Constant":
            owner = f"{node.op_type}'s " * (len(nodes) > 1)
            yield from _attribute_variants(experiments, position, node, owner)
            yield from _operand_variants(experiments, position, node, owner)
    yield from _shape_variants(experiments.trial)
    yield from _value_variants(experiments.trial)


def _attribute_variants(
    experiments: Experiments, position: int, node: NodeProto, owner: str
) -> Iterator[list[Variant]]:
    def changed(name: str, value: Any) -> Trial | None:
        def edit(model: ModelProto) -> None:
            attributes = model.graph.node[position].attribute
            attributes.remove(next(attribute for attribute in attributes if attribute.name == name))
            attributes.extend([] if value is None else [helper.make_attribute(name, value)])

        return experiments.edited(edit)

    rank = getattr(experiments.trial.operand(node.input[0]), "ndim", 0) if node.input else 0
    for attribute in node.attribute:
        name, value = attribute.name, plain_attribute(attribute)
        items = value if isinstance(value, list) else [value]
        if not items or not all(isinstance(item, int | float | str) for item in items):
            continue
        options: list[Variant] = []
        if name in ("axis", "axes") and min(items) < 0:
            forward = [axis + rank * (axis < 0) for axis in items]
            options.append(
                (
                    Need("axis<0", f"{owner}{name} < 0"),
                    changed(name, forward if items is value else forward[0]),
                )
            )
        if name in ("strides", "dilations") and max(items) > 1:
            options.append((Need(name, f"{owner}{name} > 1"), changed(name, [1] * len(items))))
        shown = f"{value:g}" if isinstance(value, float) else repr(value)[:60]
        # SAME_UPPER and SAME_LOWER go through the same code.
        kind = f"{name}={value.partition('SAME_')[0]}" if isinstance(value, str) else name
        yield [*options, (Need(kind, f"{owner}{name}={shown}"), changed(name, None))]


def _operand_variants(
    experiments: Experiments, position: int, node: NodeProto, owner: str
) -> Iterator[list[Variant]]:
    trial = experiments.trial
    opset = next(entry.version for entry in trial.model.opset_import if entry.domain == node.domain)
    if (signature := signature_of(node.op_type, node.domain, opset)) is None:
        return
    for index, name in enumerate(node.input):
        formal, value = signature.input(index), trial.operand(name)

        def omit(model: ModelProto, index: int = index) -> None:
            inputs = model.graph.node[position].input
            inputs[index] = ""
            while inputs and not inputs[-1]:
                inputs.pop()

        if name and formal.is_optional:
            yield [(Need(formal.name, f"{owner}{formal.name} given"), experiments.edited(omit))]
        if (
            formal.is_weight
            and name in trial.feeds
            and isinstance(value, np.ndarray)
            and len(trial.feeds) > 1
        ):
            yield [(Need("fed", f"{owner}{formal.name} fed as an input"), _with_constant(trial, name))]
    if position == 0 and trial.model.graph.initializer and trial.variation.storage != "fed":
        model, (feeds,) = with_weights_fed(trial.model, trial.feeds)
        yield [(Need("constants", "constant operands"), Trial(model, feeds, trial.variation))]


def _with_constant(trial: Trial, name: str) -> Trial:
    model = copy_model(trial.model)
    for values in (model.graph.input, model.graph.initializer):
        for value in [value for value in values if value.name == name]:
            values.remove(value)
    model.graph.initializer.append(numpy_helper.from_array(trial.feeds[name], name))
    return Trial(model, {other: x for other, x in trial.feeds.items() if other != name}, trial.variation)


def _shape_variants(trial: Trial) -> Iterator[list[Variant]]:
    sizes = (size for value in trial.model.graph.input for size in value.type.tensor_type.shape.dim)
    if trial.warmup_feeds is None and not all(size.HasField("dim_value") for size in sizes):
        yield [(Need("dynamic", "dynamic shapes"), with_operands(trial, {}))]
    operands = data_operands(trial)
    if operands and not any(x.ndim for x in operands.values()):
        yield [(Need("scalar", "scalars"), with_operands(trial, {n: x[None] for n, x in operands.items()}))]
    if empty := {name: x for name, x in operands.items() if not x.size and x.dtype != object}:
        filled = {name: np.ones([size or 1 for size in x.shape], x.dtype) for name, x in empty.items()}
        yield [(EMPTY, with_operands(trial, filled))]


EMPTY = Need("empty", "an empty tensor", True)


def _value_variants(trial: Trial) -> Iterator[list[Variant]]:
    operands = {n: x for n, x in data_operands(trial).items() if x.dtype.kind not in "Obc" and x.size}
    reals = {name: array.astype(np.float64) for name, array in operands.items()}
    largest = max((np.abs(x[np.isfinite(x)]).max(initial=0) for x in reals.values()), default=0)
    kinds: dict[Need, Callable[[Any], Any]] = {
        Need("nan", "NaN", True): np.isnan,
        Need("infinity", "an infinity", True): np.isinf,
        Need("large", f"large values, such as {largest:.3g}", bool(largest > _HUGE)): (
            lambda x: np.isfinite(x) & (np.abs(x) > _LARGE)
        ),
        Need("tiny", f"values below {_TINY:g}", True): lambda x: (np.abs(x) < _TINY) & (x != 0),
    }
    for need, is_odd in kinds.items():
        tamed = {}
        for name, array in operands.items():
            if (odd := is_odd(reals[name])).any():
                # Unequal and of the same sign, so that little else changes.
                ordinary = np.resize([3, 2, 5, 1], array.shape) * np.where(reals[name] < 0, -1, 1)
                tamed[name] = np.where(odd, ordinary, reals[name]).astype(array.dtype)
        if tamed:
            yield [(need, with_operands(trial, tamed))]
