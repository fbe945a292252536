"""Runs a guest as a command."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import wasmtime
import wasmtime.component

from .._errors import InvalidArgument
from .adapter import load_component
from .binary import HEADER
from .host import Host, StrPath

_GUEST_MEMORY = 4 << 30


class _Exit(Exception):
    def __init__(self, code: int) -> None:
        self.code = code & 255


def _exit(code: int) -> None:
    raise _Exit(code)


def run(
    guest: StrPath,
    arguments: Sequence[str] = (),
    *,
    host: Host | None = None,
    folders: Mapping[str, StrPath] | None = None,
    read_only: Mapping[str, StrPath] | None = None,
    environment: Mapping[str, str] | None = None,
) -> int:
    """The guest's exit status. It has this process's standard streams, and of the host's folders only those
    given, by the paths at which it sees them. A trap is raised as wasmtime's `Trap` or `WasmtimeError`.
    """
    path, wasi, config = Path(guest), wasmtime.WasiConfig(), wasmtime.Config()
    try:
        wasi.argv, wasi.env = [path.name, *arguments], list((environment or {}).items())
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"WASI passes only UTF-8, which {error.object!a} is not") from None
    wasi.inherit_stdin()
    wasi.inherit_stdout()
    wasi.inherit_stderr()
    for writable, given in ((True, folders), (False, read_only)):
        for seen_as, folder in (given or {}).items():
            if not Path(folder).is_dir():
                raise InvalidArgument(f"there is no folder {folder}")
            wasi.preopen_dir(str(folder), seen_as, writable)
    with contextlib.suppress(wasmtime.WasmtimeError):  # as for a home that cannot be written to
        config.cache = True
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(wasmtime.Store(wasmtime.Engine(config)))
        store.set_wasi(wasi)
        store.set_limits(memory_size=_GUEST_MEMORY)
        try:
            start = _linked(store, path.read_bytes(), host or stack.enter_context(Host()))
        except (_Exit, wasmtime.ExitTrap) as ending:
            return ending.code
        except (wasmtime.WasmtimeError, InvalidArgument) as error:
            raise InvalidArgument(f"cannot run {path}: {error}") from None
        try:
            return start()
        except (_Exit, wasmtime.ExitTrap) as ending:
            return ending.code


def _linked(store: wasmtime.Store, wasm: bytes, host: Host) -> Callable[[], int]:
    if not wasm.startswith(HEADER[:4]):
        raise InvalidArgument("it is no WebAssembly binary")
    return (_linked_component if wasm.startswith(HEADER) else _linked_module)(store, wasm, host)


def _linked_module(store: wasmtime.Store, wasm: bytes, host: Host) -> Callable[[], int]:
    linker = wasmtime.Linker(store.engine)
    linker.define_wasi()
    # wasmtime's own makes a trap of a status from 126, such as C's exit(-1).
    linker.allow_shadowing = True
    linker.define_func(
        "wasi_snapshot_preview1", "proc_exit", wasmtime.FuncType([wasmtime.ValType.i32()], []), _exit
    )
    host.add_to_linker(linker)
    start = linker.instantiate(store, wasmtime.Module(store.engine, wasm)).exports(store).get("_start")
    if not isinstance(start, wasmtime.Func):
        raise InvalidArgument("it exports no _start, so it is no command")
    return lambda: 0 if start(store) is None else 1


def _linked_component(store: wasmtime.Store, wasm: bytes, host: Host) -> Callable[[], int]:
    component, linker = load_component(store.engine, wasm), wasmtime.component.Linker(store.engine)
    linker.add_wasip2()
    host.add_to_linker(linker)
    instance = linker.instantiate(store, component)
    interface = instance.get_export_index(store, "wasi:cli/run@0.2.0")
    index = interface and instance.get_export_index(store, "run", interface)
    start: Any = index and instance.get_func(store, index)
    if start is None:
        raise InvalidArgument("it exports no wasi:cli/run, so it is no command")
    return lambda: int(start(store).tag != "ok")
