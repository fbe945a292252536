"""The `modeleditor` command. Its subcommands are imported when first needed."""

from __future__ import annotations

import pkgutil
import signal
from typing import Any

import click

from .._errors import ConformanceError
from .signals import handling_stops
from .terminal import as_text, echo

# Name -> where the command lives, and the line that --help shows for it.
_COMMANDS = {
    "conformance": (f"{__name__}.conformance:command", "Test targets with generated models."),
    "probe": (f"{__name__}.probe:command", "Draft the file of what a target supports."),
    "export": (f"{__name__}.offline:export", "Write generated models as ONNX backend tests."),
    "judge": (f"{__name__}.offline:judge", "Judge a runner's answers to an export."),
    "check": (f"{__name__}.check:command", "Say whether a model's outputs are right, and why not."),
    "repair": (f"{__name__}.repair:command", "Rewrite a model until a target gets it right."),
    "replay": (f"{__name__}.replay:command", "Run a finding's case again."),
    "report": ("modeleditor_reports.cli:report", "Merge results into one report."),
    "doctor": (f"{__name__}.doctor:command", "List the adapters and the targets that work here."),
    "inspect": ("modeleditor.cli:inspect_command", "Summarise a model."),
    "diff": ("modeleditor.cli:diff_command", "Show how two models differ."),
    "simplify": (f"{__name__}.simplify:command", "Simplify a model, and verify the result."),
    "convert": (f"{__name__}.convert:command", "Convert a model to float16, as far as is safe."),
    "compile": ("modeleditor_runtime.cli:compile_model", "Write a compiled context model."),
    "wasm": ("modeleditor_runtime._wasi.command:wasm", "Run a WebAssembly guest that uses wasi-nn."),
    "tune": ("modeleditor_runtime._webgpu.tuning:tune", "Find the fastest WebGPU kernels for this adapter."),
}


class CouldNotRun(click.ClickException):
    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return pkgutil.resolve_name(_COMMANDS[cmd_name][0])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Exit status 1 means findings, so nothing else may end with it."""
        try:
            with handling_stops(signal.default_int_handler):
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (KeyboardInterrupt, click.Abort):
            raise CouldNotRun("interrupted") from None
        except Exception as error:
            import traceback

            from modeleditor import ModelError
            from modeleditor_reports import ResultsError
            from modeleditor_runtime import Error

            if not isinstance(error, ConformanceError | Error | ModelError | ResultsError | OSError):
                echo(traceback.format_exc(), err=True)
            raise CouldNotRun(as_text(str(error))) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="modeleditor")
def main() -> None:
    """Build ONNX models, run them on CPU and WebGPU, and cross-check any backend.

    Exit status: 0 if clean, 1 for findings that no baseline lists, 2 if the command could not run.
    """
