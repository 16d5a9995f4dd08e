"""Reads every GPU's probe in one round, and tells a slow GPU from one that hangs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from amdcore import holds
from amdcore.deadline import Readers
from amdcore.host import Host
from amdcore.model import Gpu
from amdgpu_health.probe import Probe, Reading

_PATIENCE = 0.25
# RAS queries can miss every round's deadline, and that must not add up to a flapping fault.
_HUNG_AFTER = 10.0
_HUNG = "reads of its sysfs files hang"


class Probes:
    """For one caller at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._probes: dict[str, Probe] = {}
        self._readers: Readers[None] = Readers()
        self._silent_since: dict[str, float] = {}

    async def read(
        self, gpus: Iterable[Gpu], thorough: bool, suspects: set[str]
    ) -> dict[str, tuple[Gpu, Reading]]:
        """`suspects` are read in full even if that keeps them awake."""
        old, self._probes = self._probes, {}
        for gpu in gpus:
            kept = old.get(gpu.bdf)
            self._probes[gpu.bdf] = kept if kept and kept.gpu is gpu else Probe(self._host, gpu)
        # A fatal error is what makes firmware hang, so it must be read beside the hung thread.
        jobs: dict[str, Callable[[], None]] = {
            f"{b} logs": p.read_logs for b, p in self._probes.items() if b in self._silent_since
        }
        jobs |= {b: partial(p.read, thorough, b in suspects) for b, p in self._probes.items()}
        await self._readers.run_async(jobs, _PATIENCE)
        found, silent, now = {}, {}, holds.now()
        for bdf, probe in self._probes.items():
            reading, probe.unread = probe.unread, None
            if reading is None:
                silent[bdf] = self._silent_since.get(bdf, now)
                hung = now - silent[bdf] >= _HUNG_AFTER
                reading = replace(probe.logs, stuck=_HUNG if hung else None)
            found[bdf] = (probe.gpu, reading)
        self._silent_since = silent
        return found
