"""Add mean pooling and normalisation to the published MiniLM, so that it gives sentence embeddings.

Needs the `examples` and `ort` extras. Writes minilm_pooled.onnx to the current folder.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import modeleditor as me

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
published = hf_hub_download(REPOSITORY, "onnx/model.onnx")

model = me.load(published)
tokens = model.value("last_hidden_state")
mask = model.value("attention_mask").astype(np.float32)[:, :, None]
total = model.op.ReduceSum(tokens * mask, axes=[1], keepdims=0)
mean = total / model.op.ReduceSum(mask, axes=[1], keepdims=0)
model.output(mean / model.op.ReduceL2(mean, axes=[1]), name="embedding")
model.remove_output(tokens)
model.save("minilm_pooled.onnx")
print(model)

# Compare with the published model, pooled in NumPy.
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
sentences = tokenizer.encode_batch(["A cat sleeps on the warm windowsill.", "Rain is forecast."])
feeds = {
    "input_ids": np.array([sentence.ids for sentence in sentences]),
    "attention_mask": np.array([sentence.attention_mask for sentence in sentences]),
    "token_type_ids": np.array([sentence.type_ids for sentence in sentences]),
}
(embeddings,) = onnxruntime.InferenceSession("minilm_pooled.onnx").run(None, feeds)
(hidden,) = onnxruntime.InferenceSession(published).run(None, feeds)
pooled = hidden.mean(axis=1, where=feeds["attention_mask"][:, :, None] == 1)
expected = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
print(f"Largest difference from pooling in NumPy: {np.abs(embeddings - expected).max():.1e}")
