"""The contents of a claims file."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from .._cases.trial import KERNEL_CHOICES, Variation

Precision = Literal["float32", "approximate", "tf32", "float16"]
Span = tuple[Annotated[int, msgspec.Meta(ge=0)], Annotated[int, msgspec.Meta(ge=0)]]

FEATURES = (
    "empty_tensors",
    "dynamic_shapes",
    "fed_weights",
    "input_defaults",
    "sequences",
    "nan_and_infinity",
)
STORAGES = ("fed", "memory", "reference", "external", "mounted")
VARIATIONS = (
    *STORAGES,
    *("optimization", "cpu_nodes", "reload", "warmup", "neighbour", "location", "context"),
    *KERNEL_CHOICES,
)
EVERY_OPERATOR = "*"


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is None is not limited."""

    types: tuple[str, ...] | None = None
    opsets: Span | None = None
    ranks: Span | None = None
    without: tuple[str, ...] = ()
    """Traits that are not claimed."""
    partial: bool = False
    """It declines more than these limits say, so that is no finding."""

    def allows(self, trait: str) -> bool:
        kind, _, rest = trait.partition(" ")
        if kind == "type" and self.types is not None and rest not in self.types:
            return False
        if kind == "opset" and self.opsets and not self.opsets[0] <= int(rest) <= self.opsets[1]:
            return False
        if kind == "rank" and self.ranks and not self.ranks[0] <= int(rest) <= self.ranks[1]:
            return False
        return trait not in self.without


UNLIMITED = Limits()


class Claims(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, eq=False):
    version: int = 1
    precision: Precision = "float32"
    types: tuple[str, ...] | None = None
    opsets: Span | None = None
    ranks: Span | None = None
    features: dict[str, bool] = {}
    variations: dict[str, bool] = {}
    operators: dict[str, bool | Limits] = msgspec.field(
        default_factory=lambda: {EVERY_OPERATOR: Limits(partial=True)}
    )
    """A file that lists none promises none."""

    def limits_of(self, operator: str) -> Limits | None:
        """None if the operator is not claimed. Its own types, opsets and ranks replace the general ones."""
        own = self.operators.get(operator, self.operators.get(EVERY_OPERATOR, operator == "Constant"))
        if own is False:
            return None
        own, general = UNLIMITED if own is True else own, self.general
        return Limits(
            types=general.types if own.types is None else own.types,
            # Other domains count their versions by themselves.
            opsets=own.opsets or (None if "." in operator else general.opsets),
            ranks=own.ranks or general.ranks,
            without=own.without + general.without,
            partial=own.partial,
        )

    @property
    def general(self) -> Limits:
        without = tuple(name for name, is_claimed in self.features.items() if not is_claimed)
        return Limits(types=self.types, opsets=self.opsets, ranks=self.ranks, without=without)

    def restricted(self, variation: Variation) -> Variation:
        off = [name for name, is_on in self.variations.items() if not is_on]
        return variation.without(*off, *["storage"] * (variation.storage in off))

    def lacking(self, names: tuple[str, ...]) -> Claims:
        """With these features and variations switched off."""
        return msgspec.structs.replace(
            self,
            features=self.features | {name: False for name in names if name in FEATURES},
            variations=self.variations | {name: False for name in names if name in VARIATIONS},
        )
