"""Sentence similarity with the published MiniLM ONNX file.

python examples/minilm_similarity.py --provider webgpu "A first sentence." "A second one."
"""

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import modeleditor_runtime as rt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ("The cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose again.")


def tokenize(sentences: tuple[str, ...]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    encodings = tokenizer.encode_batch(list(sentences))
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
    }


def similarities(session: rt.InferenceSession, sentences: tuple[str, ...]) -> np.ndarray:
    feeds = tokenize(sentences)
    (tokens,) = session.run(None, feeds)
    pooled = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    unit = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    return unit @ unit.T


@click.command()
@click.argument("sentences", nargs=-1)
@click.option("--provider", default="auto", show_default=True)
def main(sentences: tuple[str, ...], provider: str) -> None:
    """Print how close each of SENTENCES is to the first."""
    sentences = sentences or SENTENCES
    session = rt.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), providers=[provider])
    for sentence, score in zip(sentences, similarities(session, sentences)[0], strict=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
