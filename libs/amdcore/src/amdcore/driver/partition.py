"""The driver's partition files. Only the partitioner writes to them. Every call can block."""

import os
from contextlib import suppress
from pathlib import Path

from amdcore.driver import sysfs
from amdcore.host import Host

COMPUTE, MEMORY = "current_compute_partition", "current_memory_partition"
_CONFIG = "compute_partition_config"


def read_mode(host: Host, bdf: str, name: str) -> str | None:
    return sysfs.text(host.pci(bdf) / name)


def write_mode(host: Host, bdf: str, name: str, mode: str) -> None:
    """Raises OSError with the driver's errno."""
    _write(host.pci(bdf) / name, mode)


def is_read_only(host: Host, bdf: str, name: str) -> bool:
    path = host.pci(bdf) / name
    return path.exists() and not os.access(path, os.W_OK)


def blocked_by_any_process(host: Host, bdf: str) -> bool:
    """Whether this is an older driver. `uname` cannot tell, as most hosts run AMD's DKMS one."""
    return not (host.pci(bdf) / _CONFIG).exists()


def memory_modes_for(host: Host, bdf: str, compute: str) -> tuple[str, ...] | None:
    """What the GPU itself allows with a compute mode; None when it does not say.

    `xcp_config` only selects the mode to be described. All readers share it, so it is put back.
    """
    selector = host.pci(bdf) / _CONFIG / "xcp_config"
    if (before := sysfs.text(selector)) is None:
        return None
    try:
        _write(selector, compute)
        words = sysfs.read(selector.with_name("supported_nps_configs")).replace(",", " ").split()
        undisturbed = sysfs.read(selector) == compute
    except OSError:
        return None
    finally:
        with suppress(OSError):
            _write(selector, before)
    modes = tuple(word for word in words if word.startswith("NPS"))
    return modes if modes and undisturbed else None


def _write(path: Path, word: str) -> None:
    # Unbuffered, since a buffered file would report the driver's refusal only when closed.
    descriptor = os.open(path, os.O_WRONLY | os.O_CLOEXEC)
    try:
        os.write(descriptor, f"{word}\n".encode())
    finally:
        os.close(descriptor)
