"""How many real exports reach an older opset and give the same outputs, beside ONNX's converter."""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
import exports
import numpy as np
import onnx
import onnxruntime as ort
from rich import print
from rich.table import Table

import modeleditor as me


def with_modeleditor(path: Path, opset: int) -> onnx.ModelProto:
    model = me.load(path)
    model.convert_opset(opset)
    return model.to_proto()


def with_onnx(path: Path, opset: int) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(onnx.load(path), opset)


CONVERTERS: dict[str, Callable[[Path, int], onnx.ModelProto]] = {
    "modeleditor": with_modeleditor,
    "onnx.version_converter": with_onnx,
}


def outputs(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def require_same(model: onnx.ModelProto, feeds: dict[str, np.ndarray], expected: list[np.ndarray]) -> None:
    onnx.checker.check_model(model, full_check=True)
    for found, wanted in zip(outputs(model, feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), strict=True)


@click.command(help=__doc__)
@click.option("--opset", "opsets", type=int, multiple=True, default=[13, 11], show_default=True)
@click.argument("names", nargs=-1, type=click.Choice(list(exports.MODELS)))
def main(opsets: tuple[int, ...], names: tuple[str, ...]) -> None:
    totals: dict[tuple[int, str], Counter[str]] = {
        key: Counter() for key in itertools.product(opsets, CONVERTERS)
    }
    files = 0
    for name, exporter, dynamic in itertools.product(
        names or exports.MODELS, exports.EXPORTERS, (False, True)
    ):
        try:
            path = exports.export(name, exporter, dynamic=dynamic)
        except Exception as error:
            print(f"torch cannot export {name} ({exporter}, {dynamic=}): {type(error).__name__}")
            continue
        files += 1
        original, feeds = onnx.load(path), exports.feeds(name, 3 if dynamic else 1)
        expected = outputs(original, feeds)
        for (opset, converter), total in totals.items():
            try:
                start = time.process_time()
                converted = CONVERTERS[converter](path, opset)
                milliseconds = round(1000 * (time.process_time() - start))
                require_same(converted, feeds, expected)
            except Exception as error:
                if converter == "modeleditor":
                    click.echo(f"{path.name} to {opset}: {error}")
                continue
            total.update(
                right=1, before=len(original.graph.node), after=len(converted.graph.node), ms=milliseconds
            )
    table = Table("Opset", "Converter", f"Right, of {files}", "Their nodes before", "After", "CPU ms")
    for (opset, converter), total in totals.items():
        table.add_row(
            str(opset), converter, *(f"{total[key]:,}" for key in ("right", "before", "after", "ms"))
        )
    print(table)


if __name__ == "__main__":
    main()
