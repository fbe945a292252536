"""WebGPU in a forked process. A driver's threads do not survive a fork, so any call into it could hang."""

from __future__ import annotations

import os
import sys
from typing import Literal

ADVICE = (
    "WebGPU cannot be used in a process that was forked after WebGPU had started. "
    'Start processes with "spawn", as in multiprocessing.get_context("spawn"), and make sessions in them'
)

inherited = False
"""Whether the driver belongs to an ancestor. Read it before taking any lock, which may never be released."""
listed: Literal["nothing", "in part", "software", "hardware"] = "nothing"
"""What listing the adapters found. A software driver starts its threads only with a device."""
opened = False
"""Whether a device was asked for."""


def _disown() -> None:
    global inherited
    inherited |= opened or listed in ("in part", "hardware")
    api = sys.modules.get("wgpu.backends.wgpu_native._api")
    if api is None or not hasattr(api, "GPUQuerySet"):  # Not imported, or not yet whole.
        return
    # The program may have used wgpu itself.
    has_instance = sys.modules["wgpu.backends.wgpu_native._helpers"]._the_instance is not None
    inherited |= "GPUDevice" in api.GPUDevice._ot.counts or (has_instance and listed == "nothing")
    if inherited:
        # Finalisers run in the child too, and at its exit.
        for owner in (api.GPUObjectBase, api.GPUAdapter, api.GPUDevice):
            owner._release = lambda _: None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
