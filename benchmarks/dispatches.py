"""What can be counted of WebGPU's work, which holds for a GPU even where the adapter is software."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from speed.workloads import WORKLOADS, smollm2

import modeleditor_runtime as rt
from modeleditor_runtime._webgpu.device.batches import BATCH_WORK
from modeleditor_runtime.providers import find_provider

ROOM, TOKENS = 256, 12
FEWEST_WORKGROUPS, MOST_HOST_MILLISECONDS = 128, 2
DECODERS = ("SmolLM2, per token", "SmolLM2, 4 bits")


def last_run(session: rt.InferenceSession) -> list[dict[str, Any]]:
    """The profile's entry for each of its dispatches."""
    events = json.loads(Path(session.end_profiling()).read_bytes())
    start = max(event["ts"] for event in events if event["name"] == "model_run")
    return [event["args"] | event for event in events if "kernel" in event["args"] and event["ts"] >= start]


def kernel_table(title: str, dispatches: list[dict[str, Any]]) -> Table:
    table = Table(
        "Operator",
        "Kernel",
        "Dispatches",
        "Workgroups",
        "MB",
        "M operations",
        "ms",
        "G a second",
        title=title,
    )
    kinds = defaultdict(list)
    for entry in dispatches:
        kinds[entry["op_name"], entry["kernel"], entry["workgroups"]].append(entry)
    for (*names, workgroups), entries in sorted(kinds.items()):
        size, operations, micro = (
            statistics.mean(x[name] for x in entries) for name in ("bytes", "operations", "dur")
        )
        figures = (
            f"{x:.4g}" for x in (size / 1e6, operations / 1e6, micro / 1e3, operations / max(micro, 1) / 1e3)
        )
        table.add_row(*names, str(len(entries)), str(workgroups), *figures)
    table.caption = (
        "For each dispatch. MB is the size of its tensors, of which a gather or a cache reads part."
    )
    return table


def token_costs(session: rt.InferenceSession) -> list[str]:
    queue, samples = session._providers.preferred.device.queue, []
    tokens = smollm2.generate_in_place(session, smollm2.prompt_tokens(), ROOM)
    for _ in range(TOKENS):
        before, start = queue.counts.copy(), queue.processor_seconds() + time.thread_time()
        next(tokens)
        samples.append((time.thread_time() + queue.processor_seconds() - start, queue.counts - before))
    host = statistics.median(seconds for seconds, _ in samples) * 1000
    verdict = "met" if host <= MOST_HOST_MILLISECONDS else "MISSED"
    figures = [str(samples[-1][1][name]) for name in ("dispatches", "submits", "waits", "readbacks")]
    return [*figures, f"{host:.2f} ({MOST_HOST_MILLISECONDS} {verdict})"]


@click.command()
@click.option(
    "--only", default=r"SmolLM2|MiniLM 1x16|4096\^3", show_default=True, help="The rows of runtime.py to run."
)
@click.option("--family", default="hardware", show_default=True, type=click.Choice(["hardware", "software"]))
@click.option(
    "--models", type=click.Path(exists=True, path_type=Path), help="Keep built models in this folder."
)
@click.option("--html", type=click.Path(path_type=Path), help="Also write the tables to this page.")
def main(only: str, family: str, models: Path | None, html: Path | None) -> None:
    console, providers = Console(width=140, record=True), [("webgpu", {"kernel_family": family})]
    adapter = find_provider("webgpu").devices()[0]
    console.print("Times are those of {adapter} ({adapter_type}).".format(**adapter), markup=False)
    columns = ("Dispatches", "Submits", "Waits", "Readbacks", "Host ms", "Cache copies", "Fewest workgroups")
    summary = Table("Model", *columns, title=f"A decoded token, with bound caches, on the {family} family")
    summary.caption = f"Workgroups are those of a product; the target is {FEWEST_WORKGROUPS}."
    with tempfile.TemporaryDirectory() as scratch:
        for name, workload in WORKLOADS.items():
            if "webgpu" not in workload.providers or not re.search(only, name, re.IGNORECASE):
                continue
            if workload.needs_hardware and adapter["software"]:
                continue
            path, options = workload.model(models or Path(scratch)), rt.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
            with rt.InferenceSession(path, options, providers) as session:
                session._providers.preferred.device.batch_work = BATCH_WORK["DiscreteGPU"]
                if name in DECODERS:
                    tokens = smollm2.generate_in_place(session, smollm2.prompt_tokens(), ROOM)
                    next(tokens), next(tokens)
                else:
                    step = workload.start(session)
                    step(), step()
                dispatches = last_run(session)
                console.print(kernel_table(name, dispatches))
                if name in DECODERS:
                    copies = sum(entry["kernel"] in ("attention/cache", "copy") for entry in dispatches)
                    products = (entry for entry in dispatches if re.search("product|decode", entry["kernel"]))
                    fewest = min(entry["workgroups"] for entry in products)
                    summary.add_row(name, *token_costs(session), str(copies), str(fewest))
    console.print(summary)
    if html:
        console.save_html(str(html))


if __name__ == "__main__":
    main()
