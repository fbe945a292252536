"""Writes a model in which each compiled partition is one EPContext node."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

import onnx_ir as ir

from modeleditor import ModelFileError
from modeleditor.internal import OPSET, Companion, detach, write_ir

from ..._errors import ContextNotSupported, InvalidArgument, Unsupported
from ..._graph.placement import is_context
from ..._interface.provider import Provider
from ..._options import SessionOptions
from ..._passes.analysis import BODY_SHAPES
from ..program import Program, Step
from ..specialising import Specialiser
from .reading import DIGEST_NOTE

_DOMAIN = "com.microsoft"
_MAX_EMBEDDED_BYTES = 2_000_000_000


@dataclass(frozen=True)
class ContextWriter:
    path: Path
    embed: bool
    initializers_file: str | None

    @classmethod
    def from_options(cls, options: SessionOptions, model_path: Path | None) -> ContextWriter | None:
        """None unless `ep.context_enable` is set."""
        if not options._flag("ep.context_enable"):
            return None
        if options._flag("ep.share_ep_contexts"):
            raise Unsupported("ep.share_ep_contexts is not supported: each context model has its own payload")
        if given := options._config.get("ep.context_file_path"):
            path = Path(given)
        elif model_path is not None:
            path = model_path.with_name(f"{model_path.stem}_ctx.onnx")
        else:
            raise InvalidArgument("a model from memory needs ep.context_file_path to be compiled")
        if path.is_dir():
            raise InvalidArgument(f"ep.context_file_path must name a file, and {path} is a folder")
        if not path.parent.is_dir():
            raise InvalidArgument(f"the folder {path.parent} does not exist")
        if path.exists() and not options._flag("ep.context_overwrite"):
            raise InvalidArgument(f"{path} exists; remove it, or set ep.context_overwrite")
        if path.exists() and model_path is not None and path.samefile(model_path):
            raise InvalidArgument(f"the context model would replace its source, {path}")
        initializers = options._config.get("ep.context_model_external_initializers_file_name")
        return cls(path, options._flag("ep.context_embed_mode"), initializers)

    def write(
        self, model: ir.Model, source: ir.Model, program: Program, members: Mapping[Step, list[ir.Node]]
    ) -> None:
        """`model` is the optimised graph from which `program` was built. It is used up."""
        if any(map(is_context, model.graph)):
            raise InvalidArgument("the model is already compiled: it has EPContext nodes")
        compiled: dict[Provider, list[Step]] = {}
        for step in program.steps:
            if not step.on_host and step in members:
                if isinstance(step.executable, Specialiser):
                    raise ContextNotSupported(
                        f"provider {step.provider.name!r} compiles for fixed shapes, and those around "
                        f"{step.summary} are not fixed; see add_free_dimension_override_by_name"
                    )
                compiled.setdefault(step.provider, []).append(step)
        if not compiled:
            warnings.warn(
                f"no provider compiled any part of the model, so {self.path} was not written", stacklevel=4
            )
            return
        files = []
        for provider, steps in compiled.items():
            payload = provider.save_context({step.name: step.executable for step in steps})
            if self.embed and len(payload) > _MAX_EMBEDDED_BYTES:
                raise InvalidArgument(f"a payload of {len(payload):,} bytes is too large to embed in a model")
            main, *_ = [self._replace(model.graph, step, members[step], step is steps[0]) for step in steps]
            if self.embed:
                _set_cache(main, payload)
            else:
                digest = provider.context_digest(memoryview(payload))
                main.attributes.add(ir.AttrString("notes", DIGEST_NOTE + digest.hex()))
                file = Companion(f"{self.path.stem}_{provider.name}.bin", methodcaller("write", payload))
                files.append((file, functools.partial(_set_cache, main)))
        model.graph.sort()  # a partition's nodes need not have stood together
        _make_plain_onnx(model, source)
        try:
            write_ir(model, self.path, external_data=self.initializers_file, payloads=files)
        except ModelFileError as error:
            raise InvalidArgument(str(error)) from None

    def _replace(self, graph: ir.Graph, step: Step, nodes: list[ir.Node], is_main: bool) -> ir.Node:
        touched = {value.name: value for node in nodes for value in (*node.inputs, *node.outputs) if value}
        old = [touched[name] for name in step.outputs]
        new = [ir.Value(name=value.name, type=value.type) for value in old]
        attributes = [
            ir.AttrString("source", step.provider.context_source or ""),
            ir.AttrString("partition_name", step.name),
            ir.AttrInt64("embed_mode", int(self.embed)),
            ir.AttrInt64("main_context", int(is_main)),
        ]
        inputs = [touched[name] for name in step.inputs]
        context = ir.Node(_DOMAIN, "EPContext", inputs, attributes, outputs=new, name=step.name)
        graph.insert_after(nodes[-1], context)
        for node in nodes:
            detach(node)
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
        graph.remove(nodes)
        return context


def _set_cache(node: ir.Node, cache: bytes | str) -> None:
    node.attributes["ep_cache_context"] = ir.Attr("ep_cache_context", ir.AttributeType.STRING, cache)


def _make_plain_onnx(model: ir.Model, source: ir.Model) -> None:
    """List the constants as initializers again, and trade the passes' symbols for the declared shapes."""
    for graph in list(model.graphs()):
        for value in (*graph.outputs, *(value for node in graph for value in (*node.inputs, *node.outputs))):
            if value is not None and value.const_value is not None:
                (model.graph if value.graph is None else value.graph).register_initializer(value)
            elif value is not None:
                value.shape = None
    for graph in model.graphs():
        for node in graph:
            if (opset := node.meta.get(OPSET)) and opset != model.opset_imports.get(node.domain):
                node.metadata_props[OPSET] = str(opset)
        for values, shapes in zip(
            (graph.inputs, graph.outputs), graph.meta.get(BODY_SHAPES, ()), strict=False
        ):
            for value, shape in zip(values, shapes, strict=True):
                value.shape = shape
    declared = {value.name: value for value in (*source.graph.outputs, *source.graph.inputs)}
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.shape = declared[value.name].shape
        if value.is_graph_input() and declared[value.name].const_value is not None:
            value.const_value = declared[value.name].const_value
            model.graph.register_initializer(value)
    model.functions.clear()
    model.opset_imports.setdefault(_DOMAIN, 1)
    model.ir_version = max(model.ir_version, 4)
