"""Finds VRAM that is held by processes of no pod."""

from collections import Counter
from collections.abc import Callable, Iterable

from amdcore.driver import sysfs
from amdcore.driver.processes import Process
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import grants_pb2
from amdgpu_health.findings import Finding

_NAMED = 5


def find(
    inventory: Inventory,
    grants: grants_pb2.Grants,
    processes: Iterable[Process],
    threshold_mib: float,
    name: Callable[[int], str],
) -> dict[str, Finding | None]:
    """By GPU."""
    owned = {pid for grant in grants.grants for pid in grant.pids}
    # Any process there may be the container's, since the plugin has traced none to it.
    untraced = {(s.bdf, s.partition) for g in grants.grants if not g.pids for s in g.shares}
    devices = {d.kfd_gpu_id: d for d in inventory.devices if (d.bdf, d.partition) not in untraced}
    held: dict[str, Counter[int]] = {gpu.bdf: Counter() for gpu in inventory.gpus}
    for process in processes:
        for gpu_id, size in process.vram_bytes.items():
            if size and process.pid not in owned and gpu_id in devices:
                held[devices[gpu_id].bdf][process.pid] += size
    found: dict[str, Finding | None] = dict.fromkeys(held)
    for bdf, sizes in held.items():
        if sizes.total() > threshold_mib * (1 << 20):
            largest = sizes.most_common(_NAMED)
            listed = ", ".join(f"{name(pid)} holds {n / (1 << 30):.1f} GiB" for pid, n in largest)
            subject = str(sorted(pid for pid, _ in largest))
            found[bdf] = Finding(f"VRAM is held outside any pod: {listed}", subject)
    return found


def process_name(host: Host, pid: int) -> str:
    """The command is known only where the host's /proc is visible."""
    command = sysfs.text(host.path(f"/proc/{pid}/comm"))
    return f"process {pid}" + (f" ({command[:32]})" if command else "")
