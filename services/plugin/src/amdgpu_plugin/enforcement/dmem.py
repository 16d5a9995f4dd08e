"""The kernel's cap on a pod's VRAM, through the dmem cgroup controller.

Only the pod's cgroup exists before its containers run, so the cap is the pod's. A region is a
physical GPU, which its partitions share.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from amdcore.driver import sysfs
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.model import Inventory
from amdgpu_plugin import slices
from amdgpu_plugin.grants import Grant

_ROOT = "/sys/fs/cgroup"


def caps(pod: Sequence[Grant], inventory: Inventory) -> dict[str, int]:
    """Bytes by BDF, for the GPUs of which the pod has a slice. An APU's memory is not counted."""
    sliced = {share.bdf for grant in pod for share in grant.shares if share.vram_limit_bytes}
    found: dict[str, int] = defaultdict(int)
    for (bdf, _), size in slices.vram_held(pod, inventory).items():
        if bdf in sliced and (gpu := inventory.gpu(bdf)) and not gpu.integrated:
            found[bdf] += size
    return dict(found)


def regions(host: Host) -> set[str]:
    """The BDFs of the GPUs that the kernel can cap."""
    return set(_read(host.path(_ROOT) / "dmem.capacity"))


def pod_cgroup(host: Host, uid: str) -> Path | None:
    """Under either cgroup driver, in any QoS class, and with or without a `kubelet` cgroup root."""
    if not re.fullmatch(r"[0-9a-f-]{1,64}", uid):
        return None
    for root in ((), ("kubelet",)):
        for qos in ((), ("burstable",), ("besteffort",)):
            names = [*root, "kubepods", *qos]
            units = [*names, f"pod{uid.replace('-', '_')}"]
            systemd = [f"{'-'.join(units[: n + 1])}.slice" for n in range(len(units))]
            for parts in (systemd, [*names, f"pod{uid}"]):
                if (path := host.path(_ROOT).joinpath(*parts)).is_dir():
                    return path
    return None


def apply(host: Host, cgroup: Path, wanted: Mapping[str, int]) -> None:
    """Writes what differs, and reads it back. Raises Failure."""
    file = cgroup / "dmem.max"
    try:
        if not file.exists():
            _delegate(host.path(_ROOT), cgroup)
        present = _read(file)
        for bdf, size in wanted.items():
            if present.get(bdf) != str(size):
                _write(file, f"drm/{bdf}/vram {size}\n")
    except OSError as error:
        raise Failure(f"cannot write {error.filename or file}: {error.strerror}") from None
    present = _read(file)
    if dropped := [bdf for bdf, size in wanted.items() if present.get(bdf) != str(size)]:
        raise Failure(
            f"the kernel did not keep the cap on {', '.join(dropped)} in {file}, as happens when "
            "the pod already uses more"
        )


def _delegate(root: Path, cgroup: Path) -> None:
    """A cgroup has the controller only if every ancestor hands it down."""
    for ancestor in reversed(cgroup.relative_to(root).parents):
        control = root / ancestor / "cgroup.subtree_control"
        if "dmem" not in sysfs.read(control).split():
            _write(control, "+dmem\n")


def _write(path: Path, line: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def _read(path: Path) -> dict[str, str]:
    return dict(re.findall(r"^drm/(\S+)/vram (\S+)$", sysfs.text(path) or "", re.MULTILINE))
