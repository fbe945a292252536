"""What the backends with onnxruntime's Python API share: ours, and onnxruntime's own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from onnx import ModelProto

from ..._cases.trial import Variation
from ..._cases.variants import movable_weights
from ..backend import Backend, Script
from . import recipes

_LEVELS = {"all": "ORT_ENABLE_ALL", "basic": "ORT_ENABLE_BASIC", "none": "ORT_DISABLE_ALL"}
_CONFIG_PREFIXES = ("session.", "ep.", "optimization.", "mlas.")


class Preparation(NamedTuple):
    recipe: Callable[..., tuple[Any, Any]]
    arguments: tuple[Any, ...] = ()


class SessionBackend(Backend):
    """Options with a dot in their name are session config entries. The rest go to the provider."""

    api: ModuleType
    alias: str

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, {k: v for k, v in options.items() if not k.startswith(_CONFIG_PREFIXES)})
        self.config = {key: value for key, value in options.items() if key.startswith(_CONFIG_PREFIXES)}

    @abstractmethod
    def steps(self, model: ModelProto, variation: Variation) -> list[Preparation]:
        """What happens to the model before the session is made."""

    def storage_steps(self, model: ModelProto, variation: Variation) -> list[Preparation]:
        recipe = {"external": recipes.weights_in_file, "mounted": recipes.weights_mounted}.get(
            variation.storage
        )
        return [Preparation(recipe, (movable_weights(model),))] if recipe else []

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        if variation.storage in ("memory", "external", "mounted") and not movable_weights(model):
            variation = variation.without("storage")
        return variation

    def session_options(self, variation: Variation) -> Any:
        options = self.api.SessionOptions()
        options.graph_optimization_level = getattr(
            self.api.GraphOptimizationLevel, _LEVELS[variation.optimization]
        )
        for key, value in self.config.items():
            options.add_session_config_entry(key, value)
        return options

    def prepare(self, model: ModelProto, variation: Variation, options: Any, folder: Path) -> Any:
        source: Any = model
        for step in self.steps(model, variation):
            source, options = step.recipe(source, options, folder, *step.arguments)
        return source

    def preparing_script(self, model: ModelProto, variation: Variation) -> Script:
        """The start of a script: what stands for `session_options` and `prepare`."""
        lines = [f"options = {self.alias}.SessionOptions()"]
        if variation.optimization != "all":
            level = f"{self.alias}.GraphOptimizationLevel.{_LEVELS[variation.optimization]}"
            lines.append(f"options.graph_optimization_level = {level}")
        lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in self.config.items()]
        if steps := self.steps(model, variation):
            lines += ["import pathlib, tempfile", "folder = pathlib.Path(tempfile.mkdtemp())"]
        for step in steps:
            arguments = "".join(f", {argument!r}" for argument in step.arguments)
            lines.append(f"model, options = {step.recipe.__name__}(model, options, folder{arguments})")
        imports = [f"import {self.api.__name__} as {self.alias}"]
        return Script(lines, imports, helpers=[step.recipe for step in steps])


def forced_node_names(model: ModelProto, variation: Variation) -> list[str]:
    return [model.graph.node[position].name for position in variation.cpu_nodes]
