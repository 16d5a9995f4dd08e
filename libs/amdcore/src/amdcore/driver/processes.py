"""The processes that have opened KFD. Their entries vanish at any moment."""

from dataclasses import dataclass

from amdcore.driver import sysfs
from amdcore.host import Host


@dataclass(frozen=True)
class Process:
    pid: int  # the host's
    # By `Device.kfd_gpu_id`, for every device that the process may use, even if it holds nothing.
    vram_bytes: dict[int, int | None]


def pids(host: Host) -> list[int]:
    return sysfs.numbered(host.kfd / "proc")


def read_processes(host: Host) -> list[Process]:
    found = []
    for pid in pids(host):
        directory = f"{host.kfd}/proc/{pid}"
        gpu_ids = sysfs.numbered(directory, "vram_")
        found.append(Process(pid, {n: sysfs.number(f"{directory}/vram_{n}") for n in gpu_ids}))
    return found
