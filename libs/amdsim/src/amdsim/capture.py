"""Turns files captured from real hardware into a machine, completing what they lack.

A capture is a directory with any of `topology/`, `topology.tar.gz`, `kfd/topology/` and
`card<n>/device/`. Its files are shown unchanged until the machine's topology changes.
"""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from amdcore.errors import BadInput
from amdsim.files import kfd
from amdsim.machine import OLD_KERNEL, Machine, SimGpu, Slot, digest
from amdsim.models import MODELS, Model
from amdsim.replay import read_archive
from amdsim.tree import Files

_Properties = dict[str, int]


def load(directory: Path) -> Machine:
    topology = _topology(directory)
    machine = Machine(about=f"the capture {directory.name}", kernel=OLD_KERNEL)
    if topology:
        _from_topology(machine, topology)
    for card in sorted(directory.glob("card*/device")):
        _add_card(machine, card)
    if not machine.gpus:
        raise BadInput(f"{directory} holds neither a KFD topology with a GPU nor a card<n>/device")
    return machine


def _read_directory(base: Path) -> dict[str, bytes]:
    paths = (Path(parent, name) for parent, _, names in os.walk(base) for name in names)
    return {
        str(p.relative_to(base)): p.read_bytes()
        for p in paths
        if p.is_file() and not p.is_symlink()
    }


def _topology(directory: Path) -> dict[str, bytes]:
    if (directory / "topology.tar.gz").is_file():
        packed = read_archive(directory / "topology.tar.gz")
        return {name.removeprefix("topology/"): content for name, content in packed.items()}
    return _read_directory(directory / "topology") or _read_directory(directory / "kfd/topology")


def _parse(content: bytes) -> _Properties:
    return {key.decode(): int(value) for key, value in re.findall(rb"(?m)^(\w+) (\d+)", content)}


def _from_topology(machine: Machine, topology: dict[str, bytes]) -> None:
    nodes = {
        int(match[1]): _parse(content)
        for name, content in topology.items()
        if (match := re.fullmatch(r"nodes/(\d+)/properties", name))
    }
    cpus = {number for number, found in nodes.items() if not found.get("simd_count")}
    groups: dict[str, dict[int, int]] = defaultdict(dict)
    for number in sorted(nodes.keys() - cpus):
        location, domain = nodes[number].get("location_id", 0), nodes[number].get("domain", 0)
        bdf = f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
        groups[bdf].setdefault(location & 7, number)

    machine.sockets = max(len(cpus), 1)
    shown: Files = {"generation_id": "0\n"}
    for bdf, parts in groups.items():
        first = nodes[min(parts.values())]
        gpu = _gpu(bdf, first)
        prefix = f"nodes/{min(parts.values())}/io_links/"
        ends = (
            _parse(text).get("node_to")
            for name, text in topology.items()
            if name.startswith(prefix)
        )
        gpu.socket = next((end for end in ends if end is not None and end in cpus), 0)
        machine.gpus.append(gpu)
        for partition, number in parts.items():
            minor = nodes[number].get("drm_render_minor", 128)
            spares = sum(slot.platform is not None for g in machine.gpus for slot in g.slots)
            gpu.slots.append(
                Slot(minor - 127, minor, f"amdgpu_xcp_{spares}" if partition else None)
            )
            shown |= {f"nodes/{number}/{k}": v for k, v in kfd.identity(gpu, partition).items()}
    for gpu in machine.gpus:
        if gpu.compute == "CPX":  # a partition that the capture lacks stays missing
            machine.relist(gpu)
        else:
            machine.bind(gpu)
    machine.captured_topology = shown | topology
    machine.generation = int(topology.get("generation_id", b"0").strip(b"\0\n") or 0)


def _gpu(bdf: str, found: _Properties) -> SimGpu:
    xccs, cus = found.get("num_xcc", 1), found["simd_count"] // (found.get("simd_per_cu") or 4)
    unknown = replace(MODELS["vega10"], gfx_version=found.get("gfx_target_version", 0), cus=cus)
    model = _model(found.get("device_id", 0), unknown)
    fitting = (mode for mode in model.modes if model.xccs == xccs * model.partitions(mode))
    compute = next(fitting, None)
    memory = model.modes[compute][-1 if compute == "CPX" else 0] if compute else None
    serial, hive = found.get("unique_id", 0), found.get("hive_id", 0)
    return SimGpu(model, bdf, serial, hive=hive, compute=compute, memory=memory)


def _model(pci_id: int, unknown: Model) -> Model:
    known = (model for model in MODELS.values() if model.pci_id == pci_id)
    return next(known, replace(unknown, pci_id=pci_id))


def _add_card(machine: Machine, device: Path) -> None:
    files = _read_directory(device)
    pattern = (
        rb"PCI_ID=1002:([0-9A-F]{4}).*PCI_SLOT_NAME=([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
    )
    if not (match := re.search(pattern, files.get("uevent", b""), re.DOTALL)):
        raise BadInput(f"{device}/uevent does not name an AMD PCI device")
    bdf = match[2].decode()
    gpu = next((gpu for gpu in machine.gpus if gpu.bdf == bdf), None)
    if gpu is None:
        gpu = SimGpu(_model(int(match[1], 16), MODELS["rx6900xt"]), bdf, digest(bdf))
        machine.gpus.append(gpu)
        machine.bind(gpu)
    gpu.files |= {
        name: text for name, text in files.items() if name.split("/")[0] not in ("drm", "driver")
    }
