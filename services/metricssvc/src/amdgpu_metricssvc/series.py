"""Metrics as plain values, and their Prometheus text.

A node of 64 partitions has thousands of series that share a few long label sets. Each set is
escaped once here, where prometheus-client would do so for every series.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


@dataclass(frozen=True)
class Labels:
    values: Mapping[str, str]

    @cached_property
    def text(self) -> str:
        return ",".join(
            f'{key}="{value.translate(_ESCAPES)}"' for key, value in self.values.items()
        )


class Series(NamedTuple):
    """Of a gauge. One whose value is None is unknown, and is left out."""

    name: str
    help: str
    value: float | None
    labels: Labels
    extra: tuple[tuple[str, object], ...] = ()  # further labels, whose values need no escaping


def families(found: Iterable[Series]) -> dict[str, list[Series]]:
    grouped: dict[str, list[Series]] = {}
    for series in found:
        if series.value is not None:
            grouped.setdefault(series.name, []).append(series)
    return dict(sorted(grouped.items()))


def render(grouped: Mapping[str, list[Series]]) -> bytes:
    lines = []
    for name, family in grouped.items():
        lines.append(f"# HELP {name} {family[0].help}\n# TYPE {name} gauge\n")
        for _, _, value, labels, extra in family:
            more = "".join(f',{key}="{text}"' for key, text in extra) if extra else ""
            lines.append(f"{name}{{{labels.text}{more}}} {value}\n")
    return "".join(lines).encode(errors="replace")
