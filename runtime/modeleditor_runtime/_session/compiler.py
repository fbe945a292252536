"""`ModelCompiler`: writes a context model without keeping a session."""

from __future__ import annotations

import enum
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from modeleditor import ModelFileError
from modeleditor.internal import atomic_write, files_named_by, real_place, require_writable_place

from .._errors import Fail, InvalidArgument
from .._forking import no_fork
from .._graph.loading import ModelSource, load_model, source_path
from .._interface.lineup import ProviderRequest
from .._options import GraphOptimizationLevel, SessionOptions
from .._program.context.writing import ContextWriter
from .._program.program import Program, Step
from .choices import providers_of, start_providers
from .context_data import OrtEpContextData
from .optimized_model import DATA_FILE, save_optimized
from .runner import Runner
from .values.ort_value import OrtValue

StrPath = str | os.PathLike[str]
_ALIGNMENT = 64


class OrtCompileApiFlags(enum.IntFlag):
    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


@dataclass(frozen=True)
class OrtExternalInitializerInfo:
    filepath: str
    file_offset: int
    byte_size: int


Locator = Callable[[str, OrtValue, OrtExternalInitializerInfo | None], OrtExternalInitializerInfo | None]


class _WriterIfCompiled(ContextWriter):
    def write(
        self, model: ir.Model, source: ir.Model, program: Program, members: Mapping[Step, list[ir.Node]]
    ) -> None:
        if any(not step.on_host for step in members):
            super().write(model, source, program, members)


class ModelCompiler:
    """Compiles for the providers of `sess_options`. Where none compiles anything, the model is plain."""

    _forced_provider: ClassVar[ProviderRequest | None] = None

    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: ModelSource,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: StrPath | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
        get_initializer_location_func: Locator | None = None,
    ) -> None:
        if input_model_path_or_bytes in ("", b""):
            raise ValueError("the input model is empty")
        if external_initializers_file_path and get_initializer_location_func:
            raise ValueError(
                "give external_initializers_file_path or get_initializer_location_func, not both"
            )
        self._options = sess_options._copy()
        self._options.graph_optimization_level = graph_optimization_level
        self._source, self._source_path = input_model_path_or_bytes, source_path(input_model_path_or_bytes)
        self._embed, self._flags = embed_compiled_data_into_model, flags
        self._data_file = external_initializers_file_path and Path(external_initializers_file_path)
        self._threshold, self._locate = external_initializers_size_threshold, get_initializer_location_func
        self._write_payload: Callable[[str, OrtEpContextData], None] | None = None
        self._nominal_path: Path | None = None

    def set_ep_context_data_write_func(self, write_func: Callable[[str, OrtEpContextData], None]) -> None:
        """Hand each payload that is not embedded to this function, in place of writing its file."""
        self._write_payload = write_func

    def clear_ep_context_data_write_func(self) -> None:
        self._write_payload = None

    def set_ep_context_binary_information(self, output_directory: StrPath, model_name: str) -> None:
        """Where a model that is compiled to memory has its files, and what they are named after."""
        if not (model_name and os.fspath(output_directory) and Path(output_directory).is_dir()):
            raise InvalidArgument(
                f"a folder and a name are needed, not {output_directory!r} and {model_name!r}"
            )
        self._nominal_path = Path(output_directory, model_name)

    def compile_to_file(self, output_model_path: StrPath | None = None) -> None:
        """By default `m.onnx` is compiled to `m_ctx.onnx`."""
        if output_model_path:
            path = Path(output_model_path)
        elif self._source_path is not None:
            path = self._source_path.with_name(f"{self._source_path.stem}_ctx.onnx")
        else:
            raise InvalidArgument("a model from memory needs an output_model_path")
        if self._flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS and path.exists():
            raise Fail(f"{path} exists already")
        self._require_free(path)
        model, files = self._compile(path)
        self._write({**files, path: [model]})

    def compile_to_bytes(self) -> bytes:
        model, files = self._compile(self._nominal_path)
        self._write(files)
        return model

    def compile_to_stream(self, write_function: Callable[[bytes], None]) -> None:
        write_function(self.compile_to_bytes())

    def _compile(self, path: Path | None) -> tuple[bytes, dict[Path, list[bytes]]]:
        """The model, and the contents of the files that it names."""
        files: dict[Path, list[bytes]] = {}
        folder = path.parent if path else Path()
        with tempfile.TemporaryDirectory() as scratch:
            draft = Path(scratch, f"{path.stem if path else 'model'}.onnx")
            self._draft(draft)
            model = onnx.load(draft)
            for payload in Path(scratch).glob("*.bin"):
                if self._write_payload is not None:
                    self._write_payload(payload.name, OrtEpContextData(payload.read_bytes()))
                elif path is None:
                    raise InvalidArgument(
                        "the compiled data has nowhere to go: set embed_compiled_data_into_model, or call "
                        "set_ep_context_binary_information or set_ep_context_data_write_func"
                    )
                else:
                    files[folder / payload.name] = [payload.read_bytes()]
        if self._locate is not None:
            for tensor in _initializers(model.graph):
                value = OrtValue(onnx.numpy_helper.to_array(tensor))
                _refer(tensor, self._locate(tensor.name, value, None))
        elif self._data_file:
            target = real_place(folder / self._data_file)
            taken = map(real_place, filter(None, [path, *files]))
            if target in taken or not target.is_relative_to(folder.resolve()):
                raise InvalidArgument(f"{target} must be a file of its own in the model's folder, {folder}")
            if chunks := _move_out(model, target.relative_to(folder.resolve()).as_posix(), self._threshold):
                files[target] = chunks
        try:
            return model.SerializeToString(), files
        except EncodeError:
            raise Fail("the model is over protobuf's 2 GB: give an external_initializers_file_path") from None

    def _draft(self, path: Path) -> None:
        options = self._options._copy()
        options._config.pop(DATA_FILE, None)
        with no_fork:
            model = load_model(self._source, options)
            forced = self._forced_provider
            providers = start_providers([forced] if forced else providers_of(options, model), None, options)
            runner = Runner(
                model, providers, options, self._source_path, _WriterIfCompiled(path, self._embed, None)
            )
            runner.prepared.report(options)
            if not path.exists():
                if self._flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED:
                    raise Fail("no provider of the session options compiled any part of the model")
                options.optimized_model_filepath = path
                save_optimized(runner.model, options)

    def _require_free(self, path: Path) -> None:
        try:
            require_writable_place(path)
        except (ModelFileError, OSError) as error:
            raise InvalidArgument(str(error)) from None
        source = self._source_path
        if source and source.exists() and path.resolve() in {source.resolve(), *files_named_by(source)}:
            raise InvalidArgument(f"{path} belongs to the input model, which compiling would destroy")

    def _write(self, files: Mapping[Path, list[bytes]]) -> None:
        for path in files:
            self._require_free(path)
        for path, chunks in files.items():
            with atomic_write(path) as file:
                file.writelines(chunks)


def _initializers(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Those that a data file can hold."""
    yield from (tensor for tensor in graph.initializer if tensor.HasField("raw_data"))
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _initializers(attribute.g)


def _move_out(model: onnx.ModelProto, location: str, threshold: int) -> list[bytes]:
    """The contents of the data file, to which the initializers of `threshold` bytes or more now refer."""
    chunks, size = list[bytes](), 0
    for tensor in _initializers(model.graph):
        if len(data := tensor.raw_data) >= max(threshold, 1):
            _refer(tensor, OrtExternalInitializerInfo(location, size, len(data)))
            padding = bytes(-len(data) % _ALIGNMENT)
            chunks += data, padding
            size += len(data) + len(padding)
    return chunks


def _refer(tensor: onnx.TensorProto, place: OrtExternalInitializerInfo | None) -> None:
    if place is not None:
        onnx.external_data_helper.set_external_data(
            tensor, os.fspath(place.filepath), place.file_offset, place.byte_size
        )
        tensor.ClearField("raw_data")
