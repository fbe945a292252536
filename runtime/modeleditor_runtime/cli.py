"""The `compile` command."""

from __future__ import annotations

from pathlib import Path

import click

from ._errors import ContextNotSupported
from ._interface.catalogue import find_provider
from ._options import SessionOptions
from ._program.context.writing import ContextWriter
from ._session.session import InferenceSession


@click.command("compile")
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False),
    help="The context model. [default: MODEL's stem + _ctx.onnx]",
)
@click.option("--provider", default="webgpu", show_default=True)
@click.option("--embed", is_flag=True, help="Keep the payload inside the model, not in a file beside it.")
@click.option("--no-fallback", is_flag=True, help="Fail if any node would stay on the CPU.")
@click.option("--force", is_flag=True, help="Replace an existing context model.")
def compile_model(
    model: Path, out: str | None, provider: str, embed: bool, no_fallback: bool, force: bool
) -> None:
    """Compile MODEL into a context model that loads without it."""
    options = SessionOptions()
    entries = {
        "ep.context_enable": True,
        "ep.context_file_path": out or "",
        "ep.context_embed_mode": embed,
        "ep.context_overwrite": force,
        "session.disable_cpu_ep_fallback": no_fallback,
    }
    for key, value in entries.items():
        options.add_session_config_entry(key, str(value))
    if find_provider(provider).context_source is None:
        raise ContextNotSupported(f"provider {provider!r} cannot save a compiled context")
    writer = ContextWriter.from_options(options, model)
    with InferenceSession(model, options, [provider], enable_fallback=False) as session:
        if all(entry.provider == "cpu" for entry in session.placement()):
            raise ContextNotSupported(f"provider {provider!r} runs no node of {model}")
    assert writer is not None
    click.echo(writer.path)
