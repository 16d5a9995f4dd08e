"""The events that follow from a change in what is registered."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from amdcore.kube import Json
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.hami import booking
from amdgpu_plugin.hami.entries import Entry

MISSING = "missing"


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = True
    about: Json | None = None  # None for the node


def health(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Event]:
    """Both map an entry's id to what ails it: nothing, MISSING or a reason."""
    for id, state in now.items():
        old = before.get(id, "")
        if state == MISSING and old != MISSING:
            yield Event("AMDGPUMissing", f"GPU {id} is no longer registered")
        elif state and state != MISSING and old in ("", MISSING):
            yield Event("AMDGPUUnhealthy", f"GPU {id} is {state}")
        elif old and not state:
            yield Event("AMDGPURecovered", f"GPU {id} is healthy again", warning=False)


def mode_changes(
    registered: str, entries: Sequence[Entry], grants: Sequence[Grant]
) -> Iterator[Event]:
    """`registered` is the annotation as it is on the node."""
    try:
        modes = {entry["id"]: entry.get("mode", "") for entry in json.loads(registered)}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return
    for entry in entries:
        old = modes.get(entry.id, entry.mode)
        users = sorted({g.holder for g in grants if entry.place in booking.places([g])})
        if old != entry.mode and users:
            yield Event(
                "AMDGPUModeChangedInUse",
                f"GPU {entry.id} goes from mode {old or 'cu'} to {entry.mode or 'cu'} while "
                f"it is held by {', '.join(users)}",
            )
