"""Finds sliced containers that are outside their slice, from what the driver and kernel report."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field

import amvgpu
from amdcore import logs
from amdcore.driver import processes, sysfs
from amdcore.host import Host
from amdcore.model import Inventory
from amdgpu_plugin.enforcement import hook_files
from amdgpu_plugin.grants import MIB, Grant

log = logs.get(__name__)
UNHOOKED, OVER_LIMIT = "unhooked", "over-limit"


@dataclass(frozen=True)
class Escape:
    """It stays the same escape while its processes and figures change."""

    kind: str
    pod_uid: str
    container: str
    grant: Grant = field(compare=False)
    bdfs: tuple[str, ...] = field(compare=False)
    detail: str = field(compare=False)


def judge(
    grant: Grant,
    inventory: Inventory,
    vram: Mapping[int, Mapping[int, int | None]],
    hooked: Set[int] | None,
    margin: int,
) -> Iterator[Escape]:
    """`vram` is by PID, then by KFD's id of a device. `hooked` is None when it is not known."""
    pids = [pid for pid in grant.pids if pid in vram]
    limited = [share for share in grant.shares if share.vram_limit_bytes]
    if hooked is not None and (bare := [pid for pid in pids if pid not in hooked]):
        detail = (
            f"uses the GPU without the hook (host PID {bare[0]}), as a musl or static program "
            "does, or one whose LD_AUDIT was removed"
        )
        if not grant.hook_library:
            detail = f"uses the GPU (host PID {bare[0]}), and the plugin had no hook to give it"
        bdfs = tuple(share.bdf for share in limited)
        yield Escape(UNHOOKED, grant.pod_uid, grant.container, grant, bdfs, detail)
    over = []
    for share in limited:
        if (device := share.device(inventory)) and device.kfd_gpu_id is not None:
            used = sum(vram[pid].get(device.kfd_gpu_id) or 0 for pid in pids)
            if used > share.vram_limit_bytes + margin:
                over.append((share, used))
    if over:
        detail = "; ".join(
            f"holds {used // MIB} MiB of {s.device_id}, past its {s.vram_limit_bytes // MIB} MiB"
            for s, used in over
        )
        bdfs = tuple(share.bdf for share, _ in over)
        yield Escape(OVER_LIMIT, grant.pod_uid, grant.container, grant, bdfs, detail)


def find(host: Host, grants: Sequence[Grant], inventory: Inventory, margin: int) -> list[Escape]:
    """Blocking."""
    vram = {p.pid: p.vram_bytes for p in processes.read_processes(host) if _uses_a_gpu(host, p)}
    return [
        escape
        for grant in grants
        for escape in judge(grant, inventory, vram, _hooked(host, grant), margin)
    ]


def _uses_a_gpu(host: Host, process: processes.Process) -> bool:
    """A monitoring tool can open the driver without ROCr, and so without joining the hook."""
    queues = host.kfd / f"proc/{process.pid}/queues"
    return any(size != 0 for size in process.vram_bytes.values()) or bool(sysfs.names(queues))


def _hooked(host: Host, grant: Grant) -> Set[int] | None:
    if not grant.hook_library:
        return frozenset()
    path = hook_files.accounts(host, grant)
    # HAMi's own library cannot be seen from the host, and neither can a lock on a lost file.
    if not hook_files.has_files(grant) or not path.is_file():
        return None
    try:
        found = amvgpu.read_accounts(path, host.path("/proc"))
    except OSError as error:
        log.standing("locks", f"cannot tell which processes have the hook: {error.strerror}")
        return None
    if found.problem:
        with suppress(OSError):  # a container that hinders the repair is judged all the same
            amvgpu.create_accounts(path)
    return found.hooked
