"""`modeleditor doctor`."""

from __future__ import annotations

import platform
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import click

from . import options
from .terminal import echo

_PACKAGES = ("modeleditor", "onnx", "numpy", "wgpu", "hypothesis")


@click.command("doctor")
@options.targets(help="Try only this one. Repeatable.")
def command(targets: tuple[str, ...]) -> None:
    """List the WebGPU adapters, and run a small model on each target.

    Exits with 2 if a target named with --target does not work.
    """
    from modeleditor_runtime.providers import find_provider

    from .._targets import target_names

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    echo(f"{versions}\nPython {platform.python_version()} on {platform.platform()}\n\nWebGPU adapters")
    adapters = find_provider("webgpu").devices()
    for position, adapter in enumerate(adapters):
        facts = (adapter[key] for key in ("adapter", "adapter_type", "backend", "driver"))
        echo(f"  {position}: {', '.join(map(str, filter(None, facts)))}")
    echo("  none\n\nTargets" if not adapters else "\nTargets")

    names = targets or target_names()
    all_work = True
    with ThreadPoolExecutor(4) as pool:
        for name, (works, details) in zip(names, pool.map(_try_target, names), strict=True):
            all_work &= works
            echo(f"  {name:<12}{'ok' if works else 'unusable':<10}{details}")
    raise click.exceptions.Exit(2 if targets and not all_work else 0)


def _try_target(name: str) -> tuple[bool, str]:
    import numpy as np

    from .._cases.variants import identical
    from .._errors import TargetUnavailable
    from .._targets import open_target
    from .._targets.backend import probe_model

    try:
        with open_target(name) as target:
            outcome = target.run(probe_model(4), {"x": np.array([-1, 1, 2, 3], np.float32)})
    except TargetUnavailable as error:
        return False, str(error).removeprefix(f"target {name} cannot start: ")
    if outcome.verdict is not None:
        return False, f"{outcome.verdict.replace('_', ' ')} on one Relu: {outcome.message}"
    if not identical(outcome.outputs, [np.array([0, 1, 2, 3], np.float32)]):
        return False, f"a wrong result for one Relu: {outcome.outputs}"
    return True, ", ".join(f"{fact} {value}" for fact, value in target.info.items())
