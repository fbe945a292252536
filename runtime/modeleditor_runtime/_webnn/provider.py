"""The provider "webnn"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from .._browser.finding import BROWSER_VARIABLE, CHROME_OR_EDGE, CHROMIUM, find_browser, has_playwright
from .._browser.page import WebError
from .._errors import DeviceLost, InvalidArgument, ProviderUnavailable
from ..providers import DeviceTensor, Executable, Node, Partition, Provider

if TYPE_CHECKING:
    from .graph import DType, Shape


class WebNnProvider(Provider):
    """Every session loads this module, so the rest is imported when one starts."""

    name, onnxruntime_name = "webnn", "WebNNExecutionProvider"
    location = "ml-tensor"
    fixed_shapes = True
    option_spellings: ClassVar = {"deviceType": "device_type", "powerPreference": "power_preference"}

    @dataclass
    class Settings:
        device_type: Literal["cpu", "gpu", "npu"] = "cpu"
        power_preference: Literal["default", "high-performance", "low-power"] = "default"
        context: str = ""
        """Sessions share an MLContext if this name and the other options are equal."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        from .browser import Browser
        from .context import Context
        from .executable import Shelf
        from .weights import Weights

        super().__init__(options)
        wanted = self.settings.device_type
        # Distributions build Chromium without a WebNN backend.
        executable = find_browser((*CHROME_OR_EDGE, *CHROMIUM))
        browser, self._release = Browser.shared(executable, self)
        # The specification has replaced `deviceType` with `accelerated`, and browsers know one or both.
        hints = {"deviceType": wanted, "accelerated": wanted != "cpu"}
        try:
            self._context = Context.shared(
                browser,
                str(self.settings.context),
                {**hints, "powerPreference": self.settings.power_preference},
            )
        except (WebError, DeviceLost) as error:
            self._release()
            if not browser.contexts:
                browser.stop()
            raise ProviderUnavailable(
                f"{executable or 'the browser'} has no working WebNN for device_type {wanted} ({error}): "
                f"install a current Chrome or Edge, or set {BROWSER_VARIABLE} to one"
            ) from None
        self._weights = Weights(self._context)
        self._shelves: defaultdict[str, Shelf] = defaultdict(Shelf)
        if (used := self._context.devices) and wanted not in used:
            self.substitution = (
                f"the browser runs WebNN on its {' and '.join(sorted(used))}, and not on the {wanted}"
            )

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        """Only its start would show whether the browser has WebNN, and on what."""
        executable = has_playwright() and find_browser(CHROME_OR_EDGE)
        return [{"software": True, "browser": executable}] if executable else []

    def describe(self) -> dict[str, str]:
        limits = self._context.limits
        methods = [limit for limit in limits.values() if isinstance(limit, dict) and "dataTypes" not in limit]
        return {
            "browser": f"Chromium {self._context.browser.on_page(lambda page: page.browser_version)}",
            "device": " and ".join(sorted(self._context.devices)) or "not told by the browser",
            "requested_device": self.settings.device_type,
            "operators": str(len(methods)),
            "types": " ".join(limits["input"]["dataTypes"]),
            "highest_rank": str(limits["input"]["rankRange"]["max"]),
            "largest_tensor": f"{limits['maxTensorByteLength']:,} bytes",
            "preferred_layout": limits["preferredInputLayout"],
        }

    def decline(self, node: Node) -> str | None:
        from .lowering import refusal

        return refusal(self._context, node, self.host_inputs(node))

    def host_inputs(self, node: Node) -> Collection[int]:
        return (1,) if node.op_type in ("CumSum", "Trilu") else super().host_inputs(node)

    def compile(self, partition: Partition) -> Executable:
        from .executable import Compiled, Failing

        try:
            return Compiled(self._context, partition, self._weights, self._shelves[partition.name])
        except InvalidArgument as error:
            return Failing(error)

    def upload(self, array: np.ndarray) -> DeviceTensor:
        from .tensors import MLTensor

        return MLTensor.holding(self._context, array)

    def wrap(self, buffer: Any, dtype: DType, shape: Shape) -> DeviceTensor:
        raise InvalidArgument("an ml-tensor has no buffer or address in this process: bind its OrtValue")

    def close(self) -> None:
        self._release()
