"""`wasi:nn`, which components import, in each of its release candidates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from wasmtime import WasmtimeError
from wasmtime.component import Linker, ResourceAny, ResourceHost, ResourceType, Variant

from .crossing import Crossing
from .failures import Failure, as_failures
from .graphs import Context, Graph, Service
from .tensors import Tensor

NEWEST = "0.2.0-rc-2024-10-28"
VERSIONS = (NEWEST, "0.2.0-rc-2024-08-19", "0.2.0-rc-2024-06-25")
CROSSING = "modeleditor:wasi-nn/bytes"
# Far from the small numbers that an embedder would give resources of their own.
_KINDS = {kind: 0x6E6E0000 + number for number, kind in enumerate((Tensor, Graph, Context, Failure))}
# A tensor's constructor cannot fail, and neither can the making of an error. Past the limit they share this.
_OVERFLOW = 0xFFFFFFFF


class _Functions:
    def __init__(self, service: Service) -> None:
        self._service, self._holdings = service, service.holdings
        self.crossing = Crossing(service.holdings)
        full = Failure("too-large", f"the guest holds {self._holdings.limits.handles:,} handles, the limit")
        self._overflow = {Failure: full, Tensor: Tensor([], "U8", np.empty(0, np.uint8), full)}

    def _give(self, held: Any) -> ResourceHost:
        is_shared = type(held) in self._overflow and len(self._holdings) >= self._holdings.limits.handles
        return ResourceHost.own(_OVERFLOW if is_shared else self._holdings.add(held), _KINDS[type(held)])

    def _receive(self, store: Any, resource: ResourceAny, kind: type[Any]) -> Any:
        """Call it exactly once for each resource among the arguments, and before anything can fail."""
        with resource, resource.to_host(store) as host:
            held = self._overflow[kind] if host.rep == _OVERFLOW else self._holdings.get(host.rep, kind)
            if host.owned:  # no destructor will run
                self._holdings.drop(host.rep)
        return held

    def _result(self, call: str, action: Callable[[], Any], *, tagged: bool = True) -> Any:
        """The package wants a tag only where both sides are of one class."""
        try:
            with as_failures(call):
                tag, payload = "ok", action()
        except Failure as failure:
            tag, payload = "err", self._give(Failure(*failure.args))
        return Variant(tag, payload) if tagged else payload

    def new_tensor(self, store: Any, dimensions: list[int], kind: str, data: bytes) -> ResourceHost:
        carried = self.crossing.arrived()
        content = np.frombuffer(data, np.uint8) if carried is None else carried
        return self._give(self._service.tensor(dimensions, kind, content))

    def load(self, store: Any, builders: list[bytes], encoding: str, target: str) -> Any:
        def action() -> ResourceHost:
            parts = _as_builders(self.crossing.arrived()) or builders
            return self._give(self._service.load(parts, encoding, target))

        return self._result("load", action)

    def load_by_name(self, store: Any, name: str) -> Any:
        return self._result("load-by-name", lambda: self._give(self._service.load_by_name(name)))

    def new_context(self, store: Any, resource: ResourceAny) -> Any:
        graph = self._receive(store, resource, Graph)
        return self._result("init-execution-context", lambda: self._give(Context(graph, self._holdings)))

    def compute_from(self, store: Any, resource: ResourceAny, inputs: list[tuple[str, ResourceAny]]) -> Any:
        context = self._receive(store, resource, Context)
        tensors = [(name, self._receive(store, tensor, Tensor)) for name, tensor in inputs]

        def action() -> list[tuple[str, ResourceHost]]:
            outputs = context.compute_from(tensors)
            self._holdings.require_room(handles=len(outputs))
            return [(name, self._give(tensor)) for name, tensor in outputs]

        return self._result("compute", action, tagged=False)

    def set_input(self, store: Any, resource: ResourceAny, name: str, given: ResourceAny) -> Any:
        context, tensor = self._receive(store, resource, Context), self._receive(store, given, Tensor)
        return self._result("set-input", lambda: context.set_input(name, tensor), tagged=False)

    def compute(self, store: Any, resource: ResourceAny) -> Any:
        return self._result("compute", self._receive(store, resource, Context).compute, tagged=False)

    def get_output(self, store: Any, resource: ResourceAny, name: str) -> Any:
        context = self._receive(store, resource, Context)

        def action() -> ResourceHost:
            self._holdings.require_room(handles=1)
            return self._give(context.output(name))

        return self._result("get-output", action)

    def interfaces(self, version: str) -> dict[str, dict[str, Any]]:
        """Each name stands for a resource's class or for a function."""

        def reading(kind: type[Any], read: Callable[[Any], Any]) -> Callable[..., Any]:
            def method(store: Any, resource: ResourceAny) -> Any:
                held = self._receive(store, resource, kind)
                if kind is Tensor and held.failure:  # These cannot fail, and an empty list would be a lie.
                    raise WasmtimeError(f"the guest read a tensor that was refused: {held.failure.message}")
                return read(held)

            return method

        stepwise = {"set-input": self.set_input, "compute": self.compute, "get-output": self.get_output}
        methods = {"compute": self.compute_from} if version == NEWEST else stepwise
        return {
            "tensor": {
                "tensor": Tensor,
                "[constructor]tensor": self.new_tensor,
                "[method]tensor.dimensions": reading(Tensor, lambda tensor: list(tensor.dimensions)),
                "[method]tensor.ty": reading(Tensor, lambda tensor: tensor.type),
                "[method]tensor.data": reading(Tensor, lambda tensor: self.crossing.leave(tensor.data)),
            },
            "errors": {
                "error": Failure,
                "[constructor]error": lambda store, code, data: self._give(Failure(code, data)),
                "[method]error.code": reading(Failure, lambda failure: failure.code),
                "[method]error.data": reading(Failure, lambda failure: failure.message),
            },
            "inference": {
                "graph-execution-context": Context,
                **{f"[method]graph-execution-context.{name}": method for name, method in methods.items()},
            },
            "graph": {
                "graph": Graph,
                "[method]graph.init-execution-context": self.new_context,
                "load": self.load,
                "load-by-name": self.load_by_name,
            },
        }


def _as_builders(carried: np.ndarray | Failure | None) -> list[bytes]:
    if isinstance(carried, Failure):
        raise carried
    return [] if carried is None else [carried.tobytes()]


def define(linker: Linker, service: Service) -> None:
    functions = _Functions(service)
    # Release candidates do not stand in for each other.
    interfaces = {
        f"wasi:nn/{name}@{version}": items
        for version in VERSIONS
        for name, items in functions.interfaces(version).items()
    }
    crossing = functions.crossing
    interfaces[CROSSING] = {
        name: getattr(crossing, name) for name in ("begin", "put", "divert", "size", "take")
    }
    with linker.root() as root:
        for interface, items in interfaces.items():
            with root.add_instance(interface) as instance:
                for name, item in items.items():
                    if isinstance(item, type):
                        kind = ResourceType.host(_KINDS[item])
                        instance.add_resource(name, kind, lambda store, handle: service.holdings.drop(handle))
                    else:
                        instance.add_func(name, item)
