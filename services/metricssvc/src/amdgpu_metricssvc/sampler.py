"""Takes one reading of the whole node. A GPU that hangs costs one thread and its own series."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from amdcore import logs
from amdcore.deadline import Readers
from amdcore.driver import processes
from amdcore.driver.processes import Process
from amdcore.host import Host
from amdcore.model import Device, Gpu
from amdgpu_metricssvc import telemetry
from amdgpu_metricssvc.telemetry import Telemetry

log = logs.get(__name__)
_PATIENCE = 2.0
_TOO_OLD = 120.0


@dataclass(frozen=True)
class Sample:
    taken: float  # when its oldest part was
    gpus: Mapping[str, Telemetry] = field(default_factory=dict)  # those that answered
    before: Mapping[str, Telemetry] = field(default_factory=dict)  # from the previous sample
    processes: Sequence[Process] | None = None  # None where KFD does not show them

    def vram(self, device: Device) -> dict[int, int] | None:
        """The bytes that each process holds on the device."""
        if self.processes is None or (id := device.kfd_gpu_id) is None:
            return None
        return {p.pid: size for p in self.processes if (size := p.vram_bytes.get(id))}


class Sampler:
    """Blocking, for one caller at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._readers: Readers[None] = Readers()
        # A GPU that is merely slow leaves its reading here, for the next sample.
        self._arrived: dict[str, Telemetry] = {}
        self._last: Mapping[str, Telemetry] = {}

    def take(self, gpus: Sequence[Gpu]) -> Sample:
        now, host = time.monotonic(), self._host
        running = processes.read_processes(host) if (host.kfd / "proc").is_dir() else None
        self._readers.run({g.bdf: partial(self._read, g, running or ()) for g in gpus}, _PATIENCE)
        found = {}
        for gpu in gpus:
            if (reading := self._arrived.pop(gpu.bdf, None)) and now - reading.taken < _TOO_OLD:
                found[gpu.bdf] = reading
            silent = None if gpu.bdf in found else "a GPU does not answer; its series are left out"
            log.standing(gpu.bdf, silent, gpu=gpu.bdf)
        before, self._last = self._last, found
        return Sample(min([now, *(r.taken for r in found.values())]), found, before, running)

    def _read(self, gpu: Gpu, running: Sequence[Process]) -> None:
        self._arrived[gpu.bdf] = telemetry.read(self._host, gpu, running)
