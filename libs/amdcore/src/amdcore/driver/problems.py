"""Explains what a scan did not find, so that nobody is ever told just "no GPUs"."""

from collections.abc import Iterator, Sequence

from amdcore import asics
from amdcore.driver import kfd, pci
from amdcore.host import Host
from amdcore.model import Gpu, Problem

_KERNEL_LOG = "check the kernel log for amdgpu and kfd errors"


def explain(
    host: Host, gpus: Sequence[Gpu], topology: kfd.Topology, told: set[str | None]
) -> list[Problem]:
    """`told` holds the BDFs whose absence already has a reason."""
    found = list(_unbound(host, gpus))
    if topology.refused:
        return [*found, _refused(topology)]
    if topology.unreadable:
        nodes = ", ".join(map(str, topology.unreadable))
        found.append(Problem("kfd-unreadable", f"KFD node {nodes} cannot be read", _KERNEL_LOG))
    if gpus and not (host.kfd / "topology").exists():
        message = f"amdgpu drives {len(gpus)} GPU(s), but /sys/class/kfd does not exist"
        remedy = "use a kernel built with CONFIG_HSA_AMD, or install AMD's amdgpu-dkms driver"
        return [*found, Problem("no-kfd", message, remedy)]
    found += _incomplete(gpus, told)
    if not gpus and not found:
        message = "no AMD GPU is on the PCI bus"
        found.append(
            Problem("no-gpu", message, "if this node has one, check lspci and that /sys is mounted")
        )
    return found


def _refused(topology: kfd.Topology) -> Problem:
    return Problem(
        "kfd-refused",
        f"KFD refuses to describe {len(topology.refused)} device(s) to this process (EPERM): "
        "its device cgroup does not allow their render nodes",
        "run this container privileged; mounting /sys or /dev is not enough",
    )


def _unbound(host: Host, gpus: Sequence[Gpu]) -> Iterator[Problem]:
    driven = {gpu.bdf for gpu in gpus}
    loaded = host.path("/sys/module/amdgpu").exists()
    for bdf, driver in pci.on_bus(host).items():
        if bdf in driven:
            continue
        if driver not in (None, "amdgpu"):
            message = f"{bdf} is bound to {driver}, not amdgpu"
            yield Problem("other-driver", message, "bind it to amdgpu if pods should use it", bdf)
        elif loaded:
            yield Problem("unbound", f"amdgpu has not claimed {bdf}", _KERNEL_LOG, bdf)
        else:
            message = f"{bdf} is an AMD GPU, but the amdgpu driver is not loaded"
            yield Problem("no-driver", message, "install the driver and run `modprobe amdgpu`", bdf)


def _incomplete(gpus: Sequence[Gpu], told: set[str | None]) -> Iterator[Problem]:
    expected = {gpu.bdf: _expected(gpu) for gpu in gpus}
    total = f"expected {sum(expected.values())}, found {sum(len(gpu.devices) for gpu in gpus)}"
    for gpu in gpus:
        if not gpu.devices and gpu.bdf not in told:
            message = f"amdgpu drives {gpu.bdf}, but KFD does not list it (devices: {total})"
            remedy = f"{_KERNEL_LOG}; ROCm may not support this GPU"
            yield Problem("not-in-kfd", message, remedy, gpu.bdf)
        elif 0 < len(gpu.devices) < expected[gpu.bdf]:
            message = (
                f"{gpu.bdf} is in {gpu.compute_mode} but has {len(gpu.devices)} of its "
                f"{expected[gpu.bdf]} partitions (devices: {total})"
            )
            remedy = f"{_KERNEL_LOG}; a kernel with only 64 DRM minors can run out of them"
            yield Problem("missing-partitions", message, remedy, gpu.bdf)


def _expected(gpu: Gpu) -> int:
    seen = sum(device.xccs for device in gpu.devices)
    return (not gpu.virtual and asics.partition_count(gpu.pci_id, gpu.compute_mode, seen)) or 1
