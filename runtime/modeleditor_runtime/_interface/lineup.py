"""A session's providers: started with their options, in order of preference."""

from __future__ import annotations

import contextlib
import os
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._errors import FallbackWarning, InvalidArgument, InvalidValue, ProviderUnavailable
from .catalogue import AUTO, HOST, automatic_providers, find_provider
from .provider import Provider
from .settings import declared_options

ProviderRequest = str | tuple[str, Mapping[str, Any]] | Provider

# Options that are written beside a provider's own but that the session acts on.
_SESSION_OPTIONS = {
    "force_cpu_nodes": "force_cpu_nodes",
    "forceCpuNodeNames": "force_cpu_nodes",
    "enable_graph_capture": "enable_graph_capture",
    "enableGraphCapture": "enable_graph_capture",
    "verify": "verify",
}


class Lineup:
    """Iterates from the preferred provider to the host's. They are closed with the last reference."""

    def __init__(
        self,
        requests: Sequence[ProviderRequest] | None,
        options: Sequence[Mapping[str, Any]] | None,
        *,
        threads: int,
        may_fall_back: bool,
        config: Mapping[str, str] | None = None,
    ) -> None:
        """A provider also gets the `config` entries with its prefix. They yield to the options beside it."""
        self.session_options: dict[str, Any] = {}
        self._config, self._threads = config or {}, threads
        self._started = started = list[Provider]()
        with contextlib.ExitStack() as self._owned:
            listed = _with_options(requests, options)
            for position, request in enumerate(listed):
                try:
                    started.append(request if isinstance(request, Provider) else self._start(*request))
                except ProviderUnavailable as error:
                    if not may_fall_back:
                        raise
                    warnings.warn(f"falling back: {error}", FallbackWarning, stacklevel=4)
                else:
                    if (reason := started[-1].substitution) and not may_fall_back:
                        raise ProviderUnavailable(f"fallback is disabled, but {reason}")
                    if reason:
                        warnings.warn(f"falling back: {reason}", FallbackWarning, stacklevel=4)
                # The CPU claims all that any provider can, so nothing after it would be asked.
                if started and isinstance(started[-1], find_provider(HOST)):
                    if len(started) > 1 and not may_fall_back:
                        raise InvalidArgument("the CPU is listed as a fallback, but fallback is disabled")
                    _warn_of_unreached(listed[position + 1 :])
                    break
            else:
                started.append(self._start(HOST, {}))
            weakref.finalize(self, self._owned.pop_all().close).atexit = False
        self.preferred, self.host = started[0], started[-1]

    def __iter__(self) -> Iterator[Provider]:
        return iter(self._started)

    def owner(self, location: str) -> Provider:
        """The provider that puts tensors there."""
        for provider in self:
            if provider.location == location:
                return provider
        names = ", ".join(provider.name for provider in self)
        raise InvalidArgument(f"none of the session's providers ({names}) has device memory in {location}")

    def _start(self, name: str, options: Mapping[str, Any]) -> Provider:
        cls = find_provider(name)
        prefix = cls.config_prefix()
        entries = {key: value for key, value in self._config.items() if key.startswith(prefix)}
        if name.strip().lower() == AUTO and cls.name == HOST:
            options = _without_device(options)
        shared, own = _sorted_out(entries | dict(options), prefix)
        if self._threads and "threads" in declared_options(cls.Settings):
            own.setdefault("threads", self._threads)
        self.session_options.update(shared)
        provider = cls(own)
        self._owned.callback(provider.close)
        return provider


def _without_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """What is left of options for a device that `auto` did not find. A mistake must not wait for one."""
    for device in automatic_providers():
        if device.name != HOST:
            shared, own = _sorted_out(options, device.config_prefix())
            device.read_options(own)
    return {key: value for key, value in shared.items() if key != "enable_graph_capture"}


def _warn_of_unreached(requests: Sequence[tuple[str, Mapping[str, Any]] | Provider]) -> None:
    """A bare name is no mistake: applications pass the list of all that are available."""
    for request in requests:
        if not isinstance(request, Provider) and request[1]:
            warnings.warn(
                f"{request[0]!r} comes after the CPU, so it and its options are unused", stacklevel=5
            )


def _sorted_out(options: Mapping[str, Any], prefix: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that the session acts on, and the provider's own."""
    plain = {str(key).removeprefix(prefix): value for key, value in options.items()}
    shared = {_SESSION_OPTIONS[k]: v for k, v in plain.items() if k in _SESSION_OPTIONS and v is not None}
    return shared, {key: value for key, value in plain.items() if key not in _SESSION_OPTIONS}


def _with_options(
    requests: Sequence[ProviderRequest] | None, options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, Mapping[str, Any]] | Provider]:
    if isinstance(requests, str):
        requests = [requests]
    if options and len(options) != len(requests or ()):
        raise InvalidValue("providers and provider_options must have the same length")
    requests = requests or [os.environ.get("MODELEDITOR_PROVIDER") or "cpu"]
    paired: list[tuple[str, Mapping[str, Any]] | Provider] = []
    for request, given in zip(requests, options or [{}] * len(requests), strict=True):
        match request:
            case str():
                paired.append((request, given or {}))
            case Provider() if given:
                raise InvalidArgument(
                    f"provider {request.name!r} is started, and cannot take {sorted(given)}"
                )
            case Provider():
                paired.append(request)
            case (str() as name, Mapping() as own):
                paired.append((name, {**own, **(given or {})}))
            case _:
                raise InvalidValue(f"a provider is a name or a (name, options) pair, not {request!r}")
    return paired
