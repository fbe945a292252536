"""Uses one library as its manual does: `clients.py NAME PROVIDER FOLDER` writes PROVIDER.npz."""

import gc
import sys
from pathlib import Path

import numpy as np

SENTENCE = "The stale smell of old beer lingers."


def speech(folder):
    return np.load(folder / "speech.npy")


def generated(load, **inputs):
    """Beam search without and with IO binding."""
    answers, models = {}, []
    for bound in (False, True):
        models.append(load(use_io_binding=bound))
        result = models[-1].generate(
            **inputs, num_beams=2, max_new_tokens=4, return_dict_in_generate=True, output_scores=True
        )
        answers |= {f"tokens {bound}": result["sequences"], f"scores {bound}": result["sequences_scores"]}
    return answers, models


def t5(folder):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(folder)(
        "translate English to German: Good day.", return_tensors="pt"
    )
    return generated(lambda **options: ORTModelForSeq2SeqLM.from_pretrained(folder, **options), **inputs)


def whisper(folder):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    inputs = AutoProcessor.from_pretrained(folder)(speech(folder), sampling_rate=16000, return_tensors="pt")
    return generated(
        lambda **options: ORTModelForSpeechSeq2Seq.from_pretrained(folder, **options), **inputs, language="en"
    )


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return {"embeddings": model.encode(["A cat sleeps.", SENTENCE])}, model


def magika(folder):
    from magika import Magika

    model = Magika()
    contents = (
        b"def square(x):\n    return x * x\n\nprint(square(3))\n",
        b'{"name": "a", "sizes": [1, 2, 3]}',
    )
    results = [model.identify_bytes(content) for content in contents]
    return {"labels": [str(r.dl.label) for r in results], "scores": [r.score for r in results]}, model


def rapidocr(folder):
    import rapidocr
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (224, 64), "white")
    ImageDraw.Draw(image).text((12, 12), "Total 42 kg", "black", font_size=32)
    # By their paths, so that it never looks for them elsewhere.
    models = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{k.title()}.model_path": str(next(models.glob(f"*_{k}_*.onnx"))) for k in ("det", "cls", "rec")
    }
    engine = rapidocr.RapidOCR(params={**paths, "Det.limit_side_len": 64})
    result = engine(np.asarray(image))
    return {"texts": result.txts, "boxes": result.boxes, "scores": result.scores}, engine


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.pad(speech(folder), 8000))
    spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
    return {"spans": spans, "chances": model.audio_forward(audio, 16000)}, model


if __name__ == "__main__":
    name, provider, folder = sys.argv[1:]
    if provider != "onnxruntime":
        import modeleditor_runtime

        modeleditor_runtime.stand_in_for_onnxruntime(provider)
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    answers, keeps_sessions_alive = globals()[name](Path(folder))
    sessions = [found for found in gc.get_objects() if issubclass(type(found), onnxruntime.InferenceSession)]
    used = sorted({session.get_providers()[0] for session in sessions})
    np.savez(provider, used=used, **{key: np.asarray(value) for key, value in answers.items()})
