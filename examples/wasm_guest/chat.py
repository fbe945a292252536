"""A WebAssembly guest that answers a question with SmolLM2, through wasi-nn. build.py says how to run it.

It sees /model/tokenizer.json, and the model only by its name. The caches go from one call to the next as
handles, so their bytes never enter the guest.
"""

import array
import itertools
import json
import re
import sys

from wit_world import exports
from wit_world.imports import graph
from wit_world.imports.tensor import Tensor, TensorType

LAYERS, KV_HEADS, HEAD_SIZE = 30, 3, 64
START_OF_TURN, END_OF_TURN = 1, 2
# Each digit is a word of its own.
WORDS = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+|\d| ?(?:[^\s\w]|_)+|\s+(?![^\s\d])|\s+")
# The vocabulary spells each byte as a visible character.
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
LETTERS = [chr(byte if byte in VISIBLE else 256 + HIDDEN.index(byte)) for byte in range(256)]


class Tokenizer:
    def __init__(self, path):
        with open(path, encoding="utf-8") as file:  # noqa: PTH123
            model = json.load(file)["model"]
        self.numbers = model["vocab"]
        self.spellings = {number: spelling for spelling, number in self.numbers.items()}
        self.ranks = {tuple(merge.split(" ")): rank for rank, merge in enumerate(model["merges"])}

    def encode(self, text):
        for word in WORDS.findall(text):
            parts = [LETTERS[byte] for byte in word.encode()]
            while pairs := [
                (self.ranks[p], at) for at, p in enumerate(itertools.pairwise(parts)) if p in self.ranks
            ]:
                _, at = min(pairs)
                parts[at : at + 2] = [parts[at] + parts[at + 1]]
            yield from (self.numbers[part] for part in parts if part in self.numbers)

    def decode(self, token):
        return bytes(map(LETTERS.index, self.spellings[token]))


def generate(context, prompt):
    names = [f"{layer}.{part}" for layer in range(LAYERS) for part in "kv"]
    caches = [Tensor([1, KV_HEADS, 0, HEAD_SIZE], TensorType.FP32, b"") for _ in names]
    new, length = prompt, len(prompt)
    while True:
        inputs = [
            ("tokens", Tensor([1, len(new)], TensorType.I64, array.array("q", new).tobytes())),
            ("last_position", Tensor([1], TensorType.I32, array.array("i", [length - 1]).tobytes())),
            ("total_length", Tensor([], TensorType.I32, array.array("i", [length]).tobytes())),
            *((f"past.{name}", cache) for name, cache in zip(names, caches, strict=True)),
        ]
        outputs = dict(context.compute(inputs))
        caches = [outputs[f"present.{name}"] for name in names]
        with outputs["logits"] as tensor:
            logits = array.array("f", tensor.data())
        new, length = [logits.index(max(logits))], length + 1
        yield new[0]


class Run(exports.Run):
    def run(self):
        question, count = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 64
        tokenizer = Tokenizer("/model/tokenizer.json")
        prompt = [START_OF_TURN, *tokenizer.encode(f"user\n{question}"), END_OF_TURN]
        prompt += [*tokenizer.encode("\n"), START_OF_TURN, *tokenizer.encode("assistant\n")]
        tokens = []
        for token in itertools.islice(
            generate(graph.load_by_name("smollm2").init_execution_context(), prompt), count
        ):
            if token == END_OF_TURN:
                break
            tokens.append(token)
            sys.stdout.buffer.write(tokenizer.decode(token))
            sys.stdout.buffer.flush()
        print(flush=True)
        print("tokens:", *tokens, file=sys.stderr, flush=True)
