"""The annotation in which a node describes its GPUs, so that one list call shows a fleet.

Every watcher of nodes is sent each write, so it holds no time, no pod and no measurement.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

ANNOTATION = "amd.com/gpu-summary"
VERSION = 1
TEXT_LIMIT = 160
HEALTHY, WARNING, UNHEALTHY = "healthy", "warning", "unhealthy"
CORDONED, MISSING = "cordoned", "missing"
WITHDRAWN = (UNHEALTHY, CORDONED, MISSING)
T = TypeVar("T")


@dataclass(frozen=True)
class GpuSummary:
    bdf: str
    name: str | None = None
    mode: str | None = None  # such as CPX/NPS4; empty when it has none
    health: str | None = None
    reason: str | None = None
    held: bool = False


@dataclass(frozen=True)
class ResourceSummary:
    name: str
    total: int
    healthy: int  # what the kubelet should report as allocatable
    used: int | None = None
    free: int | None = None


@dataclass(frozen=True)
class Summary:
    gpus: tuple[GpuSummary, ...] = ()
    resources: tuple[ResourceSummary, ...] = ()
    problems: tuple[str, ...] = ()
    driver: str | None = None


def encode(summary: Summary) -> str:
    def known(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if value is not None and value is not False}

    stated = {"version": VERSION} | asdict(summary, dict_factory=known)
    return json.dumps(stated, separators=(",", ":"))


def read(annotations: Mapping[str, str]) -> Summary | None:
    """None when it is absent, damaged or of another version. Unknown keys are ignored."""
    try:
        stated = json.loads(annotations[ANNOTATION])
        driver = stated.get("driver")
        if stated["version"] != VERSION:
            return None
        return Summary(
            tuple(record(GpuSummary, gpu) for gpu in stated["gpus"]),
            tuple(record(ResourceSummary, resource) for resource in stated["resources"]),
            tuple(map(str, stated["problems"])),
            driver if isinstance(driver, str) else None,
        )
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return None


def record(cls: type[T], stated: Any) -> T:
    """A dataclass of plain fields from JSON that anyone may have written. Raises TypeError."""
    types: dict[str, Any] = {field.name: field.type for field in fields(cls)}  # type: ignore[arg-type]
    if not isinstance(stated, dict):
        raise TypeError("not an object")
    given = {name: value for name, value in stated.items() if name in types}
    if not all(isinstance(value, types[name]) for name, value in given.items()):
        raise TypeError("a field has the wrong type")
    return cls(**given)
