"""The model: building it, combining it with others, and turning it into files and protos."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import onnx
import onnx_ir as ir

from modeleditor._building import functions
from modeleditor._building.building import Builder
from modeleditor._building.handles import Metadata, Node, Value
from modeleditor._building.literals import is_literal, make_sparse, make_tensor
from modeleditor._building.operators import Domain, MicrosoftOperators, MlOperators, OnnxOperators
from modeleditor._building.read_only import ListView, MappingView, ReadOnlyError
from modeleditor._building.state import State, require_text
from modeleditor._editing import extraction, interface, merging
from modeleditor._editing.methods import Editable
from modeleditor._editing.opsets.ir_versions import set_ir_version
from modeleditor._editing.sizes.methods import Resizable
from modeleditor._errors import ModelError
from modeleditor._files import interchange
from modeleditor._files.files import StrPath
from modeleditor._files.loading import Source, read_exact
from modeleditor._files.saving import ir_to_proto, write_ir
from modeleditor._graph.graphs import (
    QUANTIZATION,
    Copier,
    all_values,
    densify_constants,
    fed_inputs,
    release_weights,
)
from modeleditor._graph.schemas import DEFAULT_OPSET, ir_version_for, require_version
from modeleditor._graph.specs import Spec
from modeleditor._graph.types import ShapeLike, as_dims, to_spec
from modeleditor._inference import checking
from modeleditor._inference.declaring import declarations
from modeleditor._inference.engine import infer_graph
from modeleditor._inference.validation import suggestion
from modeleditor._model import summary, viewing
from modeleditor._rewrites.rewriter import Evaluator
from modeleditor._rewrites.simplifying.rounds import simplify

_OLDEST_IR_VERSION = 10  # for a new model: the first with metadata on nodes and values

_CHANGED_BY = {
    **dict.fromkeys(("opset", "opset_version"), "model.convert_opset(version)"),
    **dict.fromkeys(
        ("opsets", "opset_import", "opset_imports"),
        "model.convert_opset(version, domain), or model.domain(name, version) to import one",
    ),
    **dict.fromkeys(("inputs", "input"), "model.input(), model.remove_input() or model.extract()"),
    **dict.fromkeys(("outputs", "output"), "model.output(), model.remove_output() or model.extract()"),
    **dict.fromkeys(("initializers", "initializer"), "model.initializer() or model.set_initializer()"),
    **dict.fromkeys(("nodes", "node"), "model.op, model.replace() or model.remove()"),
    **dict.fromkeys(("metadata", "metadata_props"), "model.metadata[key] = text"),
    "doc_string": "model.description",
}


class Model(Resizable, Editable):
    """An ONNX model that is checked as it is built and edited. `model.op` holds the operators."""

    op: OnnxOperators

    def __init__(
        self, opset: int = DEFAULT_OPSET, *, name: str = "main", opsets: Mapping[str, int] | None = None
    ) -> None:
        """Start an empty model. `opsets` sets the versions of other domains."""
        imports = {
            "": opset,
            **{"" if key == "ai.onnx" else key: version for key, version in (opsets or {}).items()},
        }
        imports = {domain: require_version(domain, version) for domain, version in imports.items()}
        graph = ir.Graph([], [], nodes=[], opset_imports=imports)
        ir_version = max(_OLDEST_IR_VERSION, ir_version_for(imports[""]))
        self._adopt(ir.Model(graph, ir_version=ir_version, producer_name="modeleditor"))
        self.name = name

    def _adopt(self, model: ir.Model) -> None:
        self._state = State(model)
        self._state.annotated = [
            value for value in all_values(model.graph) if QUANTIZATION in value.meta.data
        ]
        self._builder = Builder(self._state)
        # Values and nodes hold the builder too. With the last of them, the user's arrays are writable again.
        weakref.finalize(self._builder, release_weights, model).atexit = False
        self._had_external_data = False
        vars(self)["op"] = OnnxOperators(self._builder, "")

    if not TYPE_CHECKING:  # a type checker would then accept any assignment

        def __setattr__(self, name: str, content: object) -> None:
            """Refuse what would be stored on this object and never reach the model."""
            present = getattr(type(self), name, None)
            is_subclass_field = type(self) is not Model and not hasattr(Model, name)
            is_override = callable(present) and callable(content)
            if name.startswith("_") or getattr(present, "fset", None) or is_subclass_field or is_override:
                return super().__setattr__(name, content)
            if name in _CHANGED_BY:
                raise ReadOnlyError(f"A model's {name!r} cannot be assigned; use {_CHANGED_BY[name]}")
            settable = [key for key in dir(Model) if getattr(getattr(Model, key), "fset", None)]
            hint = suggestion(name, [*settable, "opset", "metadata"])
            raise ReadOnlyError(
                f"A model has no {name!r} to assign: it has {', '.join(settable)}, and metadata[key]{hint}"
            )

    @classmethod
    def _around(cls, model: ir.Model) -> Model:
        made = cls.__new__(cls)
        made._adopt(model)
        return made

    @classmethod
    def _from_stored(cls, model: ir.Model) -> Model:
        """Remember the file's types, and infer the rest. A faulty node must not stop its own repair."""
        made = cls._around(model)
        for value in all_values(model.graph):
            if value.type is not None or value.is_graph_input() or value.is_graph_output():
                made._state.declared[value] = ir.TypeAndShape(value.type, value.shape)
        infer_graph(model.graph, model.opset_imports, model.functions, strict=False)
        return made

    @property
    def name(self) -> str:
        """The name of the main graph."""
        return self._state.graph.name or ""

    @name.setter
    def name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A model's name is a non-empty string, not {name!r}")
        self._state.journal.set(self._state.graph, "name", require_text(name))

    @property
    def description(self) -> str:
        """The model's `doc_string`."""
        return self._state.model.doc_string or ""

    @description.setter
    def description(self, text: str) -> None:
        self._state.journal.set(self._state.model, "doc_string", require_text(text))

    @property
    def metadata(self) -> MutableMapping[str, str]:
        return Metadata(self._state.journal, self._state.model.metadata_props)

    @property
    def opset(self) -> int | None:
        """The version of the default domain, which a model of only ai.onnx.ml operators may lack."""
        return self.opsets.get("")

    @property
    def opsets(self) -> Mapping[str, int]:
        advice = f"A model's opsets cannot be changed in place; use {_CHANGED_BY['opsets']}"
        return MappingView(self._state.model.opset_imports, advice)

    @property
    def ir_version(self) -> int:
        """The version of the file format. It rises with any edit that needs a newer one."""
        return self._state.model.ir_version

    @ir_version.setter
    def ir_version(self, version: int) -> None:
        with self._state.journal:
            set_ir_version(self._state, version)

    @property
    def inputs(self) -> list[Value]:
        return self._listed(fed_inputs(self._state.graph), "inputs")

    @property
    def outputs(self) -> list[Value]:
        return self._listed(self._state.graph.outputs, "outputs")

    @property
    def initializers(self) -> list[Value]:
        """Those of the main graph."""
        return self._listed(self._state.arrange().graph.initializers.values(), "initializers")

    def _listed(self, values: Iterable[ir.Value], role: str) -> list[Value]:
        return ListView((Value(self._builder, value) for value in values), _CHANGED_BY[role])

    @property
    def nodes(self) -> list[Node]:
        """Those of the main graph, in execution order. `find()` also gives those of subgraphs."""
        return ListView(
            (Node(self._builder, node) for node in self._state.arrange().graph), _CHANGED_BY["nodes"]
        )

    @overload
    def domain(self, name: Literal["ai.onnx.ml"], version: int | None = None) -> MlOperators: ...
    @overload
    def domain(self, name: Literal["com.microsoft"], version: int | None = None) -> MicrosoftOperators: ...
    @overload
    def domain(self, name: str, version: int | None = None) -> Domain: ...
    def domain(self, name: str, version: int | None = None) -> Any:
        """The operators of a domain, which is imported with its first node unless `version` is given."""
        name = "" if name == "ai.onnx" else name
        if version is not None:
            imports = self._state.model.opset_imports
            if imports.get(name, version) != version:
                raise ModelError(
                    f"The model imports {name or 'ai.onnx'} at version {imports[name]}; see convert_opset()"
                )
            self._state.import_domain(name, require_version(name, version))
        return Domain(self._builder, name)

    def input(self, name: str, dtype: Any, shape: ShapeLike = None, *, default: Any = None) -> Value:
        """Add an input: an element type and a shape, or a whole type. With a `default` it need not be fed."""
        state, spec = self._state, to_spec(dtype, shape)
        if self._builder.function_graph is not None:
            raise ModelError("A function's inputs are its arguments; it cannot add one to the model")
        with state.journal:
            value = self._builder.new_value(state.require_free(name, state.values), spec)
            state.add_input(value, state.graph)
            if default is not None:
                value.const_value = make_tensor(default, spec.kind if is_literal(default) else None)
                interface.require_default_fits(value, spec)
                state.add_initializer(value, state.graph)
        return Value(self._builder, value)

    def initializer(self, data: Any, name: str | None = None, *, dtype: Any = None) -> Value:
        """Add a weight that shares the memory of an array, a DLPack tensor or a buffer.

        Python numbers and lists become `dtype`, or else float32, int64, bool or string.
        """
        return self._weight(make_tensor(data, dtype), name)

    def sparse_initializer(
        self, values: Any, indices: Any, shape: Sequence[int], name: str | None = None
    ) -> Value:
        """Add a weight that is saved sparsely. `indices` are ascending positions or coordinate rows."""
        return self._weight(make_sparse(values, indices, shape, name), name)

    def _weight(self, tensor: ir.TensorProtocol, name: str | None) -> Value:
        with self._state.journal:
            scoped = self._builder.prefix + name if isinstance(name, str) and name else name
            return Value(self._builder, self._builder.constant(tensor, scoped))

    def output(
        self, value: Value | str, name: str | None = None, *, dtype: Any = None, shape: ShapeLike = None
    ) -> Value:
        """Make a value an output, named `name`. `dtype` and `shape` add what inference cannot find out."""
        declared = Spec(None, as_dims(shape)) if dtype is None else to_spec(dtype, shape)
        with self._builder.editing() as changes:
            item = interface.add_output(
                self._builder, changes, self._builder.value(value), name, declared, rename=True
            )
        return Value(self._builder, item)

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix the names of the block's nodes, intermediate values and weights with `name/`."""
        with self._builder.setting(prefix=f"{self._builder.prefix}{require_text(name)}/"):
            yield

    def function(
        self, build: Callable[..., Any], *, name: str | None = None, domain: str = "local"
    ) -> Callable[..., Any]:
        """Wrap `build` so that each call adds one node, which calls a function stored in the model.

        Positional arguments are the function's inputs; keyword arguments go to `build` as they are.
        Calls that build the same nodes share one definition. Works as a decorator.
        """
        return functions.define(self._builder, build, name or getattr(build, "__name__", ""), domain)

    def splice(
        self, other: Model, inputs: Mapping[str, Any] | Sequence[Any], *, prefix: str = ""
    ) -> dict[str, Value]:
        """Copy another model's nodes into this one, fed by `inputs`, and return its outputs by name.

        Weights are shared, names that clash are numbered, and the older of the two opsets is converted.
        """
        inputs = [inputs] if isinstance(inputs, Value | str) else inputs
        with self._builder.editing() as changes:
            results = merging.splice(self._builder, changes, _state_of(other), inputs, prefix)
        return {name: Value(self._builder, value) for name, value in results.items()}

    def chain(
        self, other: Model, inputs: Mapping[str, Any] | None = None, *, prefix: str = ""
    ) -> list[Value]:
        """Append another model. Its outputs replace those that feed it, and its other inputs become inputs.

        `inputs` maps its input names to values here. Without it, outputs feed the inputs of the same name, or
        a lone output feeds a lone input.
        """
        with self._builder.editing() as changes:
            results = merging.chain(self._builder, changes, _state_of(other), inputs, prefix)
        return [Value(self._builder, value) for value in results]

    def extract(
        self, inputs: Sequence[Value | str] | None = None, outputs: Sequence[Value | str] | None = None
    ) -> Model:
        """A new model that computes `outputs` from `inputs`, sharing this one's weights.

        The defaults are this model's outputs, and the inputs that they need.
        """

        def resolve(references: Any) -> list[ir.Value]:
            return list(
                map(self._builder.value, [references] if isinstance(references, Value | str) else references)
            )

        ends = list(self._state.graph.outputs) if outputs is None else resolve(outputs)
        part = Model._around(
            extraction.extract(self._state, None if inputs is None else resolve(inputs), ends)
        )
        part._had_external_data = self._had_external_data
        return part

    def copy(self) -> Model:
        """An independent model that shares this one's weights."""
        copier = Copier()
        made = Model._around(copier.model(self._state.arrange()))
        made._state.declared = {
            copier.values[value]: stored for value, stored in self._state.declared.items()
        }
        made._state.serial = self._state.serial
        made._had_external_data = self._had_external_data
        return made

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Model:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_proto().SerializeToString(),)

    def check(self) -> None:
        """Raise ModelError unless every node is valid and ONNX's full checker passes, at any size."""
        checking.check(self._state.arrange(), self._builder.describe)

    def to_proto(self, *, by_reference: bool = False) -> onnx.ModelProto:
        """A self-contained ModelProto.

        With `by_reference=True`, tensors of 128 bytes or more are addresses in place of data. Such a proto is
        valid only in this process, and only while this model keeps those weights.
        """
        model = self._state.arrange()
        return ir_to_proto(
            model, by_reference=by_reference, describe=declarations(model, self._builder.describe)[0]
        )

    def to_ir(self) -> ir.Model:
        """An independent `onnx_ir.Model` that shares this one's weights."""
        return interchange.export_ir(self._state.arrange())

    def save(self, path: StrPath, *, external_data: bool | StrPath | None = None) -> None:
        """Write the model atomically, even over the files that it is mapped from.

        `external_data` is True for weights in `<path>.data`, another file name, or False for a single file.
        By default weights are external past 2 GB, and in a model that was loaded with external data.
        """
        model = self._state.arrange()
        if external_data is None and self._had_external_data:
            external_data = True
        if names := checking.unranked(model):
            warnings.warn(
                f"onnx.checker will refuse {path}: the rank of {names[0]!r} is unknown", stacklevel=2
            )
        describe, objection = declarations(model, self._builder.describe)
        if objection:
            warnings.warn(f"onnxruntime and ONNX's full check may refuse {path}: {objection}", stacklevel=2)
        write_ir(model, path, external_data=external_data, describe=describe)

    def show(self, *, block: bool | None = None) -> str:
        """Open the model as it is now in Netron, served from memory on loopback, and return the address.

        A script waits here until Ctrl+C, and a notebook or a prompt goes on; `block` decides otherwise.
        """
        return viewing.show(self._state.arrange(), block)

    def __repr__(self) -> str:
        return summary.brief(self._state.model)


def snapshot(model: Model) -> ir.Model:
    """What a session runs: a clone that later edits do not reach."""
    return densify_constants(Copier().model(model._state.arrange()))


def editable(source: ir.Model) -> Model:
    """A session's model as one that can be saved, with all its types."""
    made = Model._from_stored(Copier().model(source))
    made._state.declared = dict.fromkeys(made._state.declared)
    return made


def simplify_with(model: Model, evaluator: Evaluator, skip: Collection[str]) -> tuple[Model, Counter[str]]:
    """A simplified copy that saves all its types, and how often each rule fired."""
    result, fired = simplify(_state_of(model).arrange(), model._builder.describe, evaluator, skip)
    made = Model._around(result)
    made._state.declared = dict.fromkeys(all_values(result.graph))
    made._had_external_data = model._had_external_data
    return made, fired


def _state_of(other: Model) -> State:
    if not isinstance(other, Model):
        raise TypeError(
            f"Expected a Model, not {type(other).__name__}; load() makes one from a file or a proto"
        )
    return other._state


def load(
    source: Source, *, base_dir: StrPath | None = None, mounts: Mapping[str, Any] | None = None
) -> Model:
    """Read a model from a path, bytes or a ModelProto. External data is mapped, not read.

    `base_dir` is the folder of the external data, if not the model's own. `mounts` maps a data location to
    the buffer or path to use for it.
    """
    stored, external = read_exact(source, base_dir=base_dir, mounts=mounts)
    model = Model._from_stored(stored)
    model._had_external_data = external
    return model


load.__module__ = "modeleditor._model"  # pickles store this, so it must not follow the file


def from_ir(model: ir.Model) -> Model:
    """An independent model that shares the weights of an `onnx_ir.Model`."""
    return Model._from_stored(interchange.import_ir(model))
