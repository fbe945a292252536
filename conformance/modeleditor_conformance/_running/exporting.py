"""Writes a run's cases as ONNX backend tests, for a program that cannot be reached from here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from .._cases.case_files import document_bytes
from .._cases.exports import FORMAT, INDEX_FILE, Listed, digest_of, read_case
from .._cases.folders import write_case, write_value
from .._cases.trial import Trial
from .._cases.variants import with_named_nodes, with_weights_fed
from .._claims.claims import Claims
from .._claims.files import claims_text
from .._errors import ConformanceError
from .._findings.examining import Subject
from .._generators.drawing import Drawn
from .jobs import Search
from .plan import Plan, searches, select_labels


def export_cases(
    plan: Plan, claims: Claims | None, folder: Path, progress: Callable[[int, int], None]
) -> int:
    """Gives the number of cases. The list is written last, so an export that was cut short has none."""
    if folder.exists() and any(folder.iterdir()):
        raise ConformanceError(
            f"{folder} is not empty; export into a new folder, so that no old answer is judged"
        )
    folder.mkdir(parents=True, exist_ok=True)
    batches = searches(plan, select_labels(plan.patterns))
    listed: list[Listed] = []
    for done, search in enumerate(batches):
        progress(done, len(batches))
        listed += _write_batch(search, plan.profile, claims, folder)
    if not listed:
        raise ConformanceError("the claims leave none of the selected operators")
    index = {
        "seed": plan.seed,
        "profile": plan.profile,
        "claims": claims_text(claims) if claims else "",
        "cases": msgspec.to_builtins(sorted(listed, key=lambda case: (case.label, case.index))),
    }
    (folder / INDEX_FILE).write_bytes(document_bytes(FORMAT, index))
    return len(listed)


def _write_batch(search: Search, profile: str, claims: Claims | None, root: Path) -> Iterator[Listed]:
    for drawn in search.cases(profile, claims):
        case, index = drawn.case, drawn.origin.index
        folder = root / "test_{}_{:04}".format(re.sub(r"\W", "_", case.label), index)
        _write(drawn, folder)
        features = tuple(sorted(case.features))
        yield Listed(
            folder.name,
            case.label,
            index,
            case.dtype,
            case.opset,
            features,
            digest_of(Trial(*read_case(folder))),
        )


def _write(drawn: Drawn, folder: Path) -> None:
    """Of the variations, only fed weights can be told in files."""
    model, feeds = with_named_nodes(drawn.trial.model), drawn.trial.feeds
    if drawn.trial.variation.storage == "fed":
        model, (feeds,) = with_weights_fed(model, feeds)
    write_case(folder, model, feeds)
    values = Subject(drawn.trial).expectation.values
    for number, (declared, value) in enumerate(zip(model.graph.output, values, strict=True)):
        write_value(folder / "test_data_set_0" / f"output_{number}.pb", value, declared)
