"""Writes docs/operators.md from the providers' operator tables."""

from collections import defaultdict
from pathlib import Path

import onnx

from modeleditor._formulas.registry import formulas
from modeleditor._graph.schemas import find_schema
from modeleditor.internal import has_body
from modeleditor_runtime._interface.fused import DOMAIN as FUSED
from modeleditor_runtime._operators.kernels import REGISTRY as CPU
from modeleditor_runtime._webgpu.shaders.elements import STORABLE
from modeleditor_runtime._webgpu.tracing.registry import REGISTRY as WEBGPU

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
INTRODUCTION = """# Operators

Written by `python scripts/support_table.py` from the providers' tables.

A number is the first opset that the provider computes; it computes every later one. The CPU takes every type
that the operator's schema allows. WebGPU takes those of them that are listed, where "all" is:
{types}.
"Session" means that the host drives it. "Body" means that the standard operators that define it run, if the
provider claims them all. A provider may still [decline](running/support.md#what-is-declined) a node.
"""
BY_THE_SESSION = {"Constant", "If", "Loop", "Scan", "SequenceMap", "Shape", "Size"}


def type_names(types: frozenset) -> str:
    return ", ".join(sorted(dtype.name for dtype in types))


def short_type_names(types: frozenset) -> str:
    missing = STORABLE - frozenset(types)
    if len(missing) < len(types):
        return f"all but {type_names(missing)}" if missing else "all"
    return type_names(types)


def render() -> str:
    cpu, webgpu = defaultdict(list), defaultdict(list)
    for table, registry in ((cpu, CPU), (webgpu, WEBGPU)):
        for kernel in registry:
            table[kernel.domain, kernel.op_type].append(kernel)
    history = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: -schema.since_version)
    introduced = {(schema.domain, schema.name): schema.since_version for schema in history}
    lines, current = [INTRODUCTION.format(types=type_names(STORABLE)).rstrip()], None
    for key in sorted({*introduced, *cpu, *webgpu, *formulas()}):
        domain, name = key
        if domain == FUSED:
            continue
        if domain != current:
            current = domain
            lines += [
                "",
                f"## {domain or 'ai.onnx'}",
                "",
                "| Operator | CPU | WebGPU | WebGPU types |",
                "|---|---|---|---|",
            ]
        schema = find_schema(name, domain, 1 if domain else onnx.defs.onnx_opset_version())
        otherwise = "body" if schema and has_body(schema) else "no"
        cells = [
            str(max(table[key][0].since, introduced.get(key, 1))) if key in table else otherwise
            for table in (cpu, webgpu)
        ]
        types = short_type_names(webgpu[key][-1].traits.get("types", STORABLE)) if key in webgpu else ""
        if not domain and name in BY_THE_SESSION:
            cells, types = ["session", "session"], ""
        lines.append(f"| {name} | {' | '.join(cells)} | {types} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
