"""From a KFD node outwards to a usable device: its parent GPU, its id and its device nodes.

Going the other way fails, since every partitionable GPU owns seven platform devices whatever its
mode, and nothing links them to it.
"""

import os
from contextlib import suppress

from amdcore.driver import kfd, pci, sysfs
from amdcore.host import Host
from amdcore.model import Device, Problem


def locate(host: Host, node: kfd.Node) -> Device | Problem:
    properties = node.properties
    minor = properties.get("drm_render_minor", 0)
    drm_entry = f"{host.root}/sys/class/drm/renderD{minor}"
    owner = _owner(drm_entry)
    whole = owner is not None and pci.BDF.fullmatch(owner) is not None
    bdf = owner if owner and whole else node.address[:-1] + "0"
    if owner is None:
        return Problem(
            "no-drm-device",
            f"KFD node {node.number} of {bdf} names renderD{minor}, which DRM does not have",
            "check the kernel log for amdgpu errors",
            bdf,
        )
    if not host.has_device(f"/dev/dri/renderD{minor}"):
        return Problem(
            "no-device-node",
            f"/dev/dri/renderD{minor} of {bdf} does not exist",
            "mount the host's whole /dev into this container, and check udev",
            bdf,
        )
    cards = sysfs.numbered(f"{drm_entry}/device/drm", "card")
    simds, arrays = properties["simd_count"], properties.get("array_count")
    per_engine = properties.get("simd_arrays_per_engine")
    unique_id = properties.get("unique_id")
    rdna = properties.get("gfx_target_version", 0) >= 100000
    return Device(
        id=owner,
        bdf=bdf,
        partition=0 if whole else node.partition,
        kfd_node=node.number,
        render_minor=minor,
        cus=simds // (properties.get("simd_per_cu") or (2 if rdna else 4)),
        simds=simds,
        xccs=properties.get("num_xcc") or 1,
        card=next((card for card in cards if host.has_device(f"/dev/dri/card{card}")), None),
        kfd_gpu_id=node.gpu_id,
        shader_arrays=arrays,
        shader_engines=arrays // per_engine if arrays and per_engine else None,
        vram_bytes=node.vram_bytes,
        queue_slots=properties.get("num_cp_queues"),
        rocr_uuid=f"GPU-{unique_id:016x}" if unique_id else None,
    )


def smi_uuid(serial: str, pci_id: int, partition: int | None) -> str:
    """AMD SMI's UUID. A whole GPU has the index ff, as released versions of the library give."""
    index = 0xFF if partition is None else partition
    return f"{serial[:2]}{index:02x}{pci_id:04x}-0000-1000-80{serial[2:4]}-{serial[4:]}"


def _owner(drm_entry: str) -> str | None:
    """The name of the PCI or platform device that a DRM device belongs to."""
    with suppress(OSError):
        # One call where resolving `device` takes a dozen; the link ends in <owner>/drm/<name>.
        parts = os.readlink(drm_entry).split("/")
        if len(parts) > 2 and parts[-2] == "drm":
            return parts[-3]
    device = f"{drm_entry}/device"
    return os.path.basename(os.path.realpath(device)) if os.path.exists(device) else None
