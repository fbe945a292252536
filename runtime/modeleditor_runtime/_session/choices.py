"""What a session takes from elsewhere than its arguments: providers, and options that a model carries."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from .. import _passes
from .._environment import threads_for
from .._errors import Fail, InvalidGraph
from .._interface.catalogue import AUTO, HOST
from .._interface.lineup import Lineup, ProviderRequest
from .._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    SessionOptions,
)
from .preparation import NO_FALLBACK
from .signature import ModelMetadata
from .values.devices import get_ep_devices

_MOST_SELECTED = 8
_FOR_SPEED = (OrtExecutionProviderDevicePolicy.PREFER_GPU, OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE)
_PASS_OF_OPTIMIZER = {
    "ConstantFolding": "constant_folding",
    "EliminateIdentity": "identity_removal",
    "CommonSubexpressionElimination": "duplicate_removal",
    "TransposeOptimizer": "transpose_merging",
    **dict.fromkeys(("LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2"), "layer_norm"),
    "SimplifiedLayerNormFusion": "rms_norm",
    **dict.fromkeys(("GeluFusion", "GeluFusionL1", "GeluFusionL2"), "gelu"),
    "AttentionFusion": "attention",
    "ConvBNFusion": "batch_norm",
    "MatmulTransposeFusion": "transpose_absorption",
    **dict.fromkeys(("ConvActivationFusion", "GemmActivationFusion"), "epilogue"),
}
_MODEL_MAY_SET = {
    "intra_op_num_threads": int,
    "inter_op_num_threads": int,
    "execution_mode": ExecutionMode,
    "graph_optimization_level": GraphOptimizationLevel,
    "enable_profiling": bool,
}


def start_providers(
    requests: Sequence[ProviderRequest] | None,
    provider_options: Sequence[Mapping[str, Any]] | None,
    options: SessionOptions,
    may_fall_back: bool = True,
) -> Lineup:
    return Lineup(
        requests,
        provider_options,
        threads=threads_for(options),
        config=options._config,
        may_fall_back=may_fall_back and not options._flag(NO_FALLBACK),
    )


def providers_of(options: SessionOptions, model: ir.Model) -> Sequence[ProviderRequest]:
    """Those that were added to the options, or else those that their policy picks."""
    if options._providers or options._policy is None:
        return options._providers
    if not callable(options._policy):
        return [AUTO if options._policy in _FOR_SPEED else HOST]
    meta = ModelMetadata._of(model)
    facts = {
        "producer_name": meta.producer_name,
        "producer_version": model.producer_version or "",
        "domain": meta.domain,
        "model_version": str(meta.version),
        "doc_string": meta.description,
        "graph_name": meta.graph_name,
        "graph_description": meta.graph_description,
    }
    selected = options._policy(get_ep_devices(), facts | meta.custom_metadata_map, {}, _MOST_SELECTED)
    if not 0 < len(selected) <= _MOST_SELECTED:
        raise Fail(f"the policy's delegate must select 1 to {_MOST_SELECTED} devices, not {len(selected)}")
    first_of_each = {device.ep_name: device.ep_options for device in reversed(selected)}
    return [(name, first_of_each[name]) for name in dict.fromkeys(device.ep_name for device in selected)]


def disable_optimizers(options: SessionOptions, names: Iterable[str]) -> None:
    """onnxruntime's other optimisers have no counterpart here, so they are off already."""
    passes = {_PASS_OF_OPTIMIZER.get(name, name) for name in names}.intersection(_passes.NAMES)
    if passes:
        key = "session.disabled_passes"
        options._config[key] = ",".join([options._config.get(key, ""), *sorted(passes)])


def apply_model_config(options: SessionOptions, model: ir.Model) -> None:
    """As in onnxruntime, a model sets options only where the environment allows it."""
    text = model.metadata_props.get("ort_config")
    if text is None or os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") != "1":
        return
    try:
        for name, value in json.loads(text).get("session_options", {}).items():
            if name in _MODEL_MAY_SET:
                setattr(options, name, _MODEL_MAY_SET[name](value))
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidGraph(f"the model's ort_config cannot be read: {error}") from None
