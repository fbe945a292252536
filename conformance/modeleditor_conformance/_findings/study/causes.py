"""Names the cause of a failure, so that others can be joined to it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from modeleditor_reports import Finding

from ..examining import DECLINES_A_CLAIM, digest_of_wording, symptom_kind
from .needs import Shown

# Runtimes give each of these families one implementation.
_FAMILIES = {
    "reduction": "Reduce.*",
    "extreme's index": "ArgM..",
    "pooling": "(?!QLinear).*Pool",
    "recurrence": "RNN|GRU|LSTM",
    "softmax": ".*Softmax",
    "window": ".*Window",
    "accumulation": "CumSum|CumProd",
    "trigonometry": "Sin|Cos|Tan",
    "hyperbolic": "Sinh|Cosh",
    "inverse hyperbolic": "Asinh|Acosh",
    "general product": "Q?Gemm",
    "requantisation": "QLinear(?!Conv|MatMul).*",
    "convolution": "(QLinear)?Conv(Integer)?",
    "broadcasting": "Add|Sub|Mul|Div|Pow|Mod|Max|Min|Sum|Mean|Clip|And|Or|Xor|.*Equal|Greater|Less|Bit[wS].*",
}
_ALIASES = {"Upsample": "Resize", "Scatter": "ScatterElements", "CastLike": "Cast", "BiasGelu": "Gelu"}
# What a shrunk case may need by chance, beside the attribute or operand that the target gets wrong.
_CHANCE = frozenset({"large", "constants", "storage"})
# Code that overlooks one of these fails in many ways, which need different attributes to show.
_OVERSIGHTS = {"empty": "empty", "warmup": "warmup", "nan": "non-finite", "infinity": "non-finite"}
# A panic or an assertion in the target's own source; those in Rust's libraries may have any caller.
_LAST_WORDS = re.compile(r"panicked at (?!/|library/)(\S+:\d+)|(\S+:\d+): .*Assertion .* failed")
_MEMORY_FAULT = re.compile("SIGSEGV|SIGBUS|SIGABRT")


class Signs(NamedTuple):
    """What the experiments on a failure came to."""

    operators: tuple[str, ...]
    verdict: str
    symptom: str
    message: str
    needs: frozenset[str]
    types: Shown
    is_unsteady: bool
    """The same trial gave different answers."""
    slip: str = ""
    """How all its wrong quantised results are wrong."""
    pattern: str = ""
    """The label of the fusion or rewrite that it was drawn for."""

    @property
    def names(self) -> list[str]:
        bare = (name.removeprefix("com.microsoft.") for name in self.operators)
        return [_ALIASES.get(name, name) for name in bare]

    @property
    def families(self) -> str:
        return "+".join(sorted(set(map(_family, self.names))))

    @property
    def manner(self) -> str:
        return self.verdict if self.verdict == "error" else f"{self.verdict} {symptom_kind(self.symptom)}"

    @property
    def failing(self) -> list[str]:
        return [name for name, shows in self.types.items() if shows]

    @property
    def is_typed(self) -> bool:
        """Whether it needs a type other than float32."""
        return False in self.types.values() and "float32" not in self.failing


def causes_of(signs: Signs) -> Iterator[str]:
    if signs.verdict == "error":
        wording = signs.message.removeprefix(f"{DECLINES_A_CLAIM}: ")
        for operator in signs.operators:
            wording = re.sub(rf"\b{re.escape(operator.rpartition('.')[2])}\b", "", wording)
        yield f"error {digest_of_wording(wording, loosely=True)}"
    if signs.verdict == "crash" and (place := _LAST_WORDS.search(signs.message)):
        yield f"crash at {place[1] or place[2]}"
    if not signs.operators:
        return
    names, needed = signs.names, " ".join(sorted(signs.needs))
    if signs.slip:
        yield f"{signs.families} {signs.slip}"
    elif not needed and signs.is_typed:
        yield f"{signs.families} {signs.verdict} in {' '.join(signs.failing)}"
    elif signs.verdict == "error":
        return  # Through a common need and a common wording, a chain of unlike errors would be joined.
    elif needed:
        # Reading or writing out of bounds gives any symptom, or a crash.
        yield f"{signs.families} misbehaves {needed}"
    elif len(names) > 1 or not signs.failing or signs.verdict != "wrong":
        yield f"{'+'.join(names)} {signs.manner}"
    else:
        yield from (f"{names[0]} {signs.manner} in {name}" for name in signs.failing)


def hints_of(signs: Signs) -> Iterator[str]:
    if not signs.operators:
        return
    operators = "+".join(signs.names)
    if signs.is_unsteady or (signs.verdict == "crash" and _MEMORY_FAULT.search(signs.message)):
        yield f"{operators} strays in memory"
    if signs.is_typed or signs.slip:
        return
    if signs.pattern and len(signs.operators) > 1 and signs.verdict == "wrong":
        yield " ".join([signs.pattern, signs.manner, *sorted(signs.needs - _CHANCE)])
    if oversights := sorted({_OVERSIGHTS[need] for need in signs.needs if need in _OVERSIGHTS}):
        yield f"{signs.families} overlooks {' '.join(oversights)}"
    else:
        yield " ".join([operators, signs.manner, *sorted(signs.needs - _CHANCE or signs.needs)])


def _family(operator: str) -> str:
    return next((name for name, members in _FAMILIES.items() if re.fullmatch(members, operator)), operator)


def with_causes_of_parts(findings: list[Finding]) -> list[Finding]:
    """A graph that holds all of a smaller failing graph has its cause. One that was never cut down may owe
    its failure to a single node."""

    def operators(finding: Finding) -> set[str]:
        return set(finding.key.partition(":")[0].split("+"))

    def inherited(whole: Finding) -> list[str]:
        own, fewest = operators(whole), 2 if whole.needs else 1
        parts = (
            part
            for part in (findings if len(own) > fewest and not whole.explanation else ())
            if (part.target, part.verdict) == (whole.target, whole.verdict)
            and part.status != "fixed"
            and len(operators(part)) >= fewest
            and operators(part) < own
            and part.causes
            and not part.explanation
            and (
                not whole.needs
                or (whole.verdict != "error" and symptom_kind(part.symptom) == symptom_kind(whole.symptom))
            )
        )
        return next((part.causes for part in parts), whole.causes)

    return [dataclasses.replace(finding, causes=inherited(finding)) for finding in findings]
