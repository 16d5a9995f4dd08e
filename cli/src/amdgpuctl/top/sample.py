"""One look at who uses what: the driver's counters, joined with the plugin's grants."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from amdcore.deadline import Readers
from amdcore.driver import processes, sensors, sysfs
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Gpu, Inventory
from amdcore.proto import grants_pb2
from amdgpuctl import local

Json = dict[str, Any]
_PATIENCE = 2.0


@dataclass(frozen=True)
class Use:
    """Of one device by one process."""

    pid: int
    place: tuple[str, int]
    device: str
    vram: int | None
    cus: int | None
    command: str | None
    cgroup: str | None


class Sampler:
    def __init__(self, host: Host) -> None:
        self._host, self._scanner = host, Scanner(host)
        self._readers: Readers[tuple[Json, list[Use]]] = Readers()
        self._seen: object = None
        self._inventory = Inventory()

    def take(self) -> Json:
        if (fingerprint := self._scanner.fingerprint()) != self._seen or self._inventory.problems:
            self._seen, self._inventory = fingerprint, self._scanner.scan()
        gpus, running = self._inventory.gpus, processes.read_processes(self._host)
        jobs = {gpu.bdf: partial(self._read, gpu, running) for gpu in gpus}
        read = self._readers.run(jobs, _PATIENCE)
        blank = dict.fromkeys(("vram_used_bytes", "vram_total_bytes", "busy_percent", "asleep"))
        uses = [use for _, found in read.values() for use in found]
        return {
            "gpus": [
                {"bdf": gpu.bdf, "name": gpu.name}
                | (read[gpu.bdf][0] if gpu.bdf in read else blank)
                for gpu in gpus
            ],
            **attribute(self._inventory, local.grants(self._host), uses, set(read)),
            "problems": [problem.message for problem in self._inventory.problems],
        }

    def _read(self, gpu: Gpu, running: Sequence[processes.Process]) -> tuple[Json, list[Use]]:
        host, base = self._host, self._host.pci(gpu.bdf)
        asleep = sensors.asleep(str(base))
        uses = []
        for device in gpu.devices:
            for process in running:
                # KFD lists every device that a process may use, with 0 for those that it does not.
                if (id := device.kfd_gpu_id) and (vram := process.vram_bytes.get(id, 0)) != 0:
                    stats = host.kfd / f"proc/{process.pid}/stats_{id}/cu_occupancy"
                    cus = None if asleep else sysfs.number(stats)
                    facts = (
                        sysfs.text(host.path(f"/proc/{process.pid}/{n}"))
                        for n in ("comm", "cgroup")
                    )
                    uses.append(
                        Use(process.pid, (gpu.bdf, device.partition), device.id, vram, cus, *facts)
                    )
        return {
            "vram_used_bytes": sysfs.number(base / "mem_info_vram_used"),
            "vram_total_bytes": sysfs.number(base / "mem_info_vram_total"),
            "busy_percent": None if asleep else sysfs.number(base / "gpu_busy_percent"),
            "asleep": asleep,
        }, uses


def attribute(
    inventory: Inventory,
    plugin: grants_pb2.WatchGrantsResponse | None,
    uses: Sequence[Use],
    readable: set[str],
) -> Json:
    grants = list(plugin.grants.grants) if plugin else []
    owners = {use.pid: _owner(use, grants) for use in uses}
    devices = {(device.bdf, device.partition): device for device in inventory.devices}
    containers, counted = [], set()
    for grant, share in _shares(grants):
        place = (share.bdf, share.partition)
        own = [use for use in uses if use.place == place and owners[use.pid] == _key(grant)]
        counted.update(own)
        device = devices.get(place)
        # Without the pod's UID its processes cannot be found, and that is not a use of 0.
        known = share.bdf in readable and bool(grant.pod_uid or own)
        containers.append(
            {
                "pod": f"{grant.namespace}/{grant.pod}" if grant.pod else None,
                "container": grant.container or None,
                "bdf": share.bdf or None,
                "device": share.device_id,
                "vram_used_bytes": _sum(use.vram for use in own) if known else None,
                "vram_limit_bytes": share.vram_limit_bytes or (device and device.vram_bytes),
                "cus_busy": _sum(use.cus for use in own) if known else None,
                "cus_granted": sum(span.count for span in share.cus) or (device and device.cus),
                "enforcement": (share.enforcement or None) if share.vram_limit_bytes else "device",
                "pids": [use.pid for use in own],
            }
        )
    others = [
        {
            "pid": use.pid,
            "command": use.command,
            "device": use.device,
            "vram_used_bytes": use.vram,
            "cus_busy": use.cus,
            "owner": _stranger(use, owners[use.pid], plugin is not None and plugin.complete),
        }
        for use in uses
        if use not in counted
    ]
    return {
        "plugin_running": plugin is not None,
        "containers": containers,
        "other_processes": others,
    }


def _shares(
    grants: Iterable[grants_pb2.Grant],
) -> Iterator[tuple[grants_pb2.Grant, grants_pb2.Share]]:
    return ((grant, share) for grant in sorted(grants, key=_key) for share in grant.shares)


def _key(grant: grants_pb2.Grant) -> tuple[str, str, str]:
    return grant.namespace, grant.pod, grant.container


def _owner(use: Use, grants: Sequence[grants_pb2.Grant]) -> tuple[str, str, str] | None:
    """The plugin learns of a new process a moment late; until then its cgroup names the pod."""
    cgroup = (use.cgroup or "").replace("_", "-")
    named = [grant for grant in grants if use.pid in grant.pids]
    named += [grant for grant in grants if grant.pod_uid and grant.pod_uid in cgroup]
    return _key(named[0]) if named else None


def _stranger(use: Use, owner: tuple[str, str, str] | None, complete: bool) -> str | None:
    if owner:
        return f"{owner[0]}/{owner[1]}, outside its grant"
    if use.cgroup is None:
        return None
    if "kubepods" not in use.cgroup:
        return "no pod"
    return "a pod without a grant" if complete else "a pod"


def _sum(values: Iterable[int | None]) -> int | None:
    found = list(values)
    return None if None in found else sum(filter(None, found))
