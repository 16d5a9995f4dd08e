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


class Health:
    """Follows the entries' health. A hold is planned, so what happens under one is no news."""

    def __init__(self) -> None:
        self._told: dict[str, str] | None = None  # the first look is only a baseline
        self._gpus: dict[str, str] = {}  # the BDF, by id
        self._held: set[str] = set()

    def update(self, entries: Sequence[Entry], unfit: Mapping[str, str]) -> list[Event]:
        held = {bdf for bdf, reason in unfit.items() if reason.startswith("held:")}
        # The ids of a repartitioned GPU's earlier layout are replaced, not missing.
        back = (self._held - held) & {entry.gpu.bdf for entry in entries}
        now = {
            id: state if self._gpus[id] in held else MISSING
            for id, state in (self._told or {}).items()
            if self._gpus[id] not in back
        }
        now |= {e.id: unfit.get(e.gpu.bdf, "") for e in entries if e.gpu.bdf not in held}
        events = [] if self._told is None else list(health(self._told, now))
        self._gpus |= {entry.id: entry.gpu.bdf for entry in entries}
        self._told, self._held = now, held
        return events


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
