"""Turns LLVM IR into machine code for this processor, and keeps the result on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import platform
import threading
from collections.abc import Callable, Hashable
from typing import Any

import platformdirs

from modeleditor.internal import atomic_write

from .emit import Function

_FORMAT = b"modeleditor-cpu-kernel 1\n"
_lock = threading.Lock()
_addresses: dict[Hashable, int] = {}


class _Host:
    def __init__(self) -> None:
        import llvmlite
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.llvm = llvm
        self.name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
        self.lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        self._features, self.has = features.flatten(), {name for name, has in features.items() if has}
        self.identity = f"{llvmlite.__version__} {llvm.get_process_triple()} {self.name} {self._features}"
        # The engine owns the machine that it is given.
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.target_machine())

    def target_machine(self) -> Any:
        target = self.llvm.Target.from_triple(self.llvm.get_process_triple())
        relocation = "static" if is_x86() else "default"
        return target.create_target_machine(self.name, self._features, opt=2, reloc=relocation, jit=True)

    def compile(self, source: str) -> bytes:
        machine, module = self.target_machine(), self.llvm.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The IR is vectorised and unrolled as written.
        tuning = self.llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_interleaving = False
        passes = self.llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@functools.cache
def _host() -> _Host:
    return _Host()


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@functools.cache
def native_lanes() -> int:
    with _lock:
        return _host().lanes


@functools.cache
def host_has(*features: str) -> bool:
    """Whether the processor has all of these, by LLVM's names."""
    with _lock:
        return _host().has.issuperset(features)


def compiled(write: Callable[..., None], lanes: int, *variant: Hashable) -> int:
    """The address of the function that `write(code, *variant)` describes. It lasts as long as the process."""
    key = (write, lanes, variant)
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                code = Function(lanes)
                write(code, *variant)
                _addresses[key] = _load(code)
    return _addresses[key]


def _load(code: Function) -> int:
    host = _host()
    name = "kernel_" + hashlib.sha256((host.identity + code.text("kernel")).encode()).hexdigest()[:32]
    if address := host.engine.get_function_address(name):
        return address
    machine_code = _read_cached(name)
    if machine_code is None:
        machine_code = host.compile(code.text(name))
        _write_cached(name, machine_code)
    host.engine.add_object_file(host.llvm.ObjectFileRef.from_data(machine_code))
    host.engine.finalize_object()
    return host.engine.get_function_address(name)


def _header(machine_code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(machine_code).digest()


def _read_cached(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (platformdirs.user_cache_path("modeleditor") / "cpu" / name).read_bytes()
        machine_code = stored[len(_header(b"")) :]
        if stored == _header(machine_code) + machine_code:
            return machine_code
    return None


def _write_cached(name: str, machine_code: bytes) -> None:
    # Without a writable cache, each process compiles for itself.
    with contextlib.suppress(OSError):
        folder = platformdirs.user_cache_path("modeleditor") / "cpu"
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / name) as file:
            file.write(_header(machine_code) + machine_code)
