"""Steps a language model: its present cache becomes its past, and its likeliest token its input."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..._errors import ConformanceError
from ..._oracle.estimate import COMPUTING_FLOATS, as_real
from ..specimen import name_of
from .inputs import make_feeds, role_of

DEFAULT_STEPS = 3

_PAST = re.compile(r"past(_key_values?(?=[._]\d))?", re.IGNORECASE)
_PRESENT = re.compile(r"(present|new_past)(_key_values?(?=[._]\d))?", re.IGNORECASE)
_TOKENS = re.compile(r"input_ids|inputs_embeds|tokens?$|^ids$", re.IGNORECASE)
_SWITCH = "use_cache_branch"


@dataclass(frozen=True)
class Decoder:
    graph: ir.Graph
    tokens: ir.Value
    cache: dict[ir.Value, str]
    """For each past input, the output that continues it."""

    @classmethod
    def of(cls, graph: ir.Graph) -> Decoder | None:
        """None unless the names of the inputs and outputs show a cache and tokens."""
        present = {
            _PRESENT.sub("", name_of(v)): name_of(v) for v in graph.outputs if _PRESENT.search(name_of(v))
        }
        inputs = [value for value in graph.inputs if value.const_value is None and value.shape is not None]
        cache = {
            value: present[key]
            for value in inputs
            if _PAST.search(name_of(value)) and (key := _PAST.sub("", name_of(value))) in present
        }
        tokens = [value for value in inputs if _TOKENS.search(name_of(value)) and value.shape]
        tokens.sort(key=lambda value: ("decoder" not in name_of(value), "encoder" in name_of(value)))
        return cls(graph, tokens[0], cache) if cache and tokens else None

    def first_feeds(self, given: Mapping[str, Any], dims: Mapping[str, int], seed: int) -> dict[str, Any]:
        """What is not given starts a prompt: an empty cache, and masks and lengths that fit."""
        others = {_symbol(dim) for v in self.graph.inputs if v not in self.cache for dim in v.shape or ()}
        lengths = {
            symbol
            for value in self.cache
            for axis, symbol in enumerate(map(_symbol, value.shape or ()))
            if symbol and symbol not in others and role_of(symbol, axis, len(value.shape or ())) != "batch"
        }
        starts_empty = self._takes(0, self.tokens, self._token_axis) and given.keys().isdisjoint(
            map(name_of, self.cache)
        )
        sizes = {**dict.fromkeys(lengths if starts_empty else (), 0), **dims}
        feeds = make_feeds(self.graph, given, sizes, seed)
        new, past = feeds[name_of(self.tokens)].shape[self._token_axis], self._past_length(feeds)
        for value in self._counters():
            name, feed = name_of(value), feeds[name_of(value)]
            if name in given:
                continue
            if "mask" in name:
                if self._takes(past + new, value, -1) and _symbol([*(value.shape or ())][-1]) not in dims:
                    feeds[name] = np.ones((*feed.shape[:-1], past + new), feed.dtype)
            elif "position" in name and feed.ndim and feed.shape[-1] == new:
                feeds[name] = feed + past
            else:
                count = past if "past" in name else past + new - ("total" not in name)
                feeds[name] = np.full_like(feed, count)
        if _SWITCH in feeds and _SWITCH not in given:
            feeds[_SWITCH] = np.full_like(feeds[_SWITCH], past > 0)
        return feeds

    def next_feeds(self, feeds: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if the model's shapes allow no such step."""
        tokens = feeds[name_of(self.tokens)]
        new = tokens.shape[self._token_axis]
        following = {**feeds, name_of(self.tokens): self._next_tokens(tokens, outputs)}
        for value, name in self.cache.items():
            if np.size(
                outputs[name]
            ):  # A merged decoder leaves its encoder's part empty after the first step.
                following[name_of(value)] = outputs[name]
        for name in map(name_of, self._counters()):
            feed = feeds[name]
            if "mask" in name:
                following[name] = np.concatenate([feed, np.ones_like(feed[..., :1])], -1)
            elif "position" in name and feed.ndim and feed.shape[-1] == new:
                following[name] = feed[..., -1:] + 1
            else:
                following[name] = np.asarray(feed + (new if "past" in name else 1))
        if _SWITCH in feeds:
            following[_SWITCH] = np.ones_like(feeds[_SWITCH])
        shapes = {v: np.shape(following[name_of(v)]) for v in self.graph.inputs if v.name in following}
        fits = all(self._takes(n, value, axis) for value in shapes for axis, n in enumerate(shapes[value]))
        return following if fits else None

    @property
    def _token_axis(self) -> int:
        return min(1, len(self.tokens.shape or ()) - 1)

    def _takes(self, size: int, value: ir.Value, axis: int) -> bool:
        dims = value.shape
        return (
            dims is None or axis >= len(dims) or not isinstance(dim := dims[axis], int) or dim in (size, -1)
        )

    def _counters(self) -> list[ir.Value]:
        """The masks, positions and lengths of the decoder's own sequence."""
        is_prefixed = "decoder" in name_of(self.tokens)
        return [
            value
            for value in self.graph.inputs
            if re.search("mask|position|len", name := name_of(value))
            and value not in self.cache
            and value.const_value is None
            and value.shape is not None
            and ("mask" not in name or (len(value.shape) == 2 and is_prefixed == ("decoder" in name)))
            and not re.search("encoder|cross|max", name)
        ]

    def _past_length(self, feeds: Mapping[str, Any]) -> int:
        own = (value for value in self.cache if not re.search("encoder|cross", name_of(value)))
        shapes = (feeds[name_of(value)].shape for value in own)
        return next((shape[-2] for shape in shapes if len(shape) >= 4), 0)

    def _next_tokens(self, tokens: np.ndarray, outputs: Mapping[str, Any]) -> np.ndarray:
        last = np.take(tokens, [-1], self._token_axis)
        logits = next((x for name, x in outputs.items() if "logits" in name), None)
        if tokens.dtype.kind not in "iu" or getattr(logits, "dtype", None) not in COMPUTING_FLOATS:
            return last
        assert logits is not None
        rows = np.nan_to_num(as_real(logits)).reshape(last.size, -1, logits.shape[-1])
        return rows[:, -1].argmax(-1).reshape(last.shape).astype(tokens.dtype)


def _symbol(dim: int | ir.SymbolicDim) -> str:
    return "" if isinstance(dim, int) else dim.value or ""


def first_feeds(
    graph: ir.Graph, given: Mapping[str, Any], dims: Mapping[str, int], seed: int
) -> dict[str, Any]:
    decoder = Decoder.of(graph)
    return decoder.first_feeds(given, dims, seed) if decoder else make_feeds(graph, given, dims, seed)


def step_label(label: str, step: int) -> str:
    return ", ".join(filter(None, (label, f"decode step {step}" if step else "")))


def feeds_of_sets(
    graph: ir.Graph, sets: list[tuple[str, dict[str, Any]]], dims: Mapping[str, int], seed: int
) -> list[tuple[str, dict[str, Any]]]:
    """Every set is completed before any is run, so that a bad one is named at once."""
    completed = []
    for number, (label, given) in enumerate(sets):
        try:
            completed.append((label, first_feeds(graph, given, dims, seed + number)))
        except ConformanceError as error:
            raise ConformanceError(f"{label}: {error}" if label else str(error)) from None
    return completed
