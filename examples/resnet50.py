"""ResNet-50, built with the editor directly over its mapped safetensors weights.

python examples/resnet50.py --provider webgpu photo.jpg
"""

import json
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import modeleditor as me
import modeleditor_runtime as rt

REPOSITORY = "microsoft/resnet-50"
BLOCKS_PER_STAGE = (3, 4, 6, 3)


def build_resnet50() -> me.Model:
    weights = me.load_safetensors(hf_hub_download(REPOSITORY, "model.safetensors"))
    model = me.Model(opset=21)
    op = model.op

    def weight(name: str) -> me.Value:
        return model.initializer(weights[name], name=name)

    def convolve(x: me.Value, name: str, stride: int = 1) -> me.Value:
        padding = weights[f"{name}.convolution.weight"].shape[-1] // 2
        y = op.Conv(
            x, weight(f"{name}.convolution.weight"), strides=[stride] * 2, pads=[padding] * 4, name=name
        )
        statistics = ("weight", "bias", "running_mean", "running_var")
        return op.BatchNormalization(y, *(weight(f"{name}.normalization.{part}") for part in statistics))

    x = model.input("pixels", np.float32, ["batch", 3, 224, 224])
    x = op.Relu(convolve(x, "resnet.embedder.embedder", stride=2))
    x = op.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(BLOCKS_PER_STAGE):
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage and not block else 1
            shortcut = x if block else convolve(x, f"{name}.shortcut", stride)
            x = op.Relu(convolve(x, f"{name}.layer.0"))
            x = op.Relu(convolve(x, f"{name}.layer.1", stride))
            x = op.Relu(convolve(x, f"{name}.layer.2") + shortcut)
    features = op.Flatten(op.GlobalAveragePool(x))
    logits = op.Gemm(features, weight("classifier.1.weight"), weight("classifier.1.bias"), transB=1)
    model.output(logits, name="logits")
    return model


def pixels(path: Path | None = None) -> np.ndarray:
    """A photo as the model takes it. With no path, scikit-image's sample photo of a cat."""
    if path is None:
        from skimage.data import chelsea

        image = Image.fromarray(chelsea())
    else:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    cropped = ImageOps.fit(image, (256, 256)).crop((16, 16, 240, 240))
    scaled = (np.asarray(cropped) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)


def labels() -> dict[str, str]:
    return json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())["id2label"]


@click.command()
@click.argument("photo", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False)
@click.option("--provider", default="auto", show_default=True)
def main(photo: Path | None, provider: str) -> None:
    """Print the five likeliest classes of PHOTO."""
    session = rt.InferenceSession(build_resnet50(), providers=[provider])
    ((logits,),) = session.run(None, {"pixels": pixels(photo)})
    odds, names = np.exp(logits - logits.max()), labels()
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()
