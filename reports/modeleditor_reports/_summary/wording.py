"""Small pieces of the sentences that every output uses."""

from __future__ import annotations

from pathlib import PureWindowsPath


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def file_name(path: str) -> str:
    """The last part of a path from any system."""
    return PureWindowsPath(path).name or "(unnamed)"


def first_line(message: str) -> str:
    return message.strip().partition("\n")[0][:300]


def words(verdict: str) -> str:
    return verdict.replace("_", " ")


def clipped(name: str, most: int = 80) -> str:
    """Exporters' names differ at their ends."""
    return (
        name if len(name) <= most else f"{name[: most // 4]}\N{HORIZONTAL ELLIPSIS}{name[-3 * most // 4 :]}"
    )


def amount(value: float) -> str:
    """Whole from a hundred to ten million, and else with three digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def percent(share: float) -> str:
    """With two digits. The least that is not 0 is 0.001%."""
    if share >= 10:
        return "over 1,000%"
    return f"{float(f'{max(share * 100, 0.001) if share else 0:.2g}'):g}%"
