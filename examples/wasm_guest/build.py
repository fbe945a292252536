r"""Builds the guest in chat.py, and saves the model and the tokenizer that it needs.

pip install componentize-py
python examples/wasm_guest/build.py chat
modeleditor wasm chat/chat.wasm "Why is the sky blue?" --read-only chat::/model \
    --model smollm2=chat/smollm2.onnx
"""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def componentize(source: Path, target: Path, wit: Path = HERE / "wit") -> Path:
    tool = shutil.which("componentize-py", path=str(Path(sys.executable).parent)) or "componentize-py"
    world = ["-q", "-d", str(wit), "-w", "guest"]
    subprocess.run([tool, *world, "componentize", "-p", source.parent, source.stem, "-o", target], check=True)
    return target


def build(folder: Path) -> None:
    sys.path.append(str(HERE.parent))
    import smollm2

    folder.mkdir(parents=True, exist_ok=True)
    smollm2.build_smollm2().save(folder / "smollm2.onnx")
    shutil.copyfile(smollm2.hf_hub_download(smollm2.REPOSITORY, "tokenizer.json"), folder / "tokenizer.json")
    componentize(HERE / "chat.py", folder / "chat.wasm")


if __name__ == "__main__":
    build(Path(sys.argv[1] if len(sys.argv) > 1 else "chat"))
