"""A wasi-nn host: WebAssembly guests run their models on our providers. See docs/running/wasi-nn.md."""

from ._wasi.adapter import load_component
from ._wasi.holdings import Limits
from ._wasi.host import Host
from ._wasi.running import run

__all__ = ["Host", "Limits", "load_component", "run"]
