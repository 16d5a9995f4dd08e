"""Puts KFD's and PCI's views together into one inventory."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from amdcore import asics
from amdcore.deadline import Readers
from amdcore.driver import devices, kfd, pci, problems, sysfs
from amdcore.host import Host
from amdcore.model import OTHER_LINK, PCIE, XGMI, Device, Gpu, Inventory, Link, Problem

_LINK_KINDS = {11: XGMI, 2: PCIE}
_RANK = {XGMI: 0, PCIE: 1, OTHER_LINK: 2}
_ATTEMPTS = 5


class Scanner:
    """Blocking. It remembers each GPU, so that one that stops answering keeps its last facts."""

    def __init__(self, host: Host, patience: float = 2.0) -> None:
        self._host = host
        self._patience = patience
        self._topology = kfd.TopologyReader(host, patience)
        self._readers: Readers[tuple[Gpu, list[kfd.Edge]]] = Readers()
        self._last = Inventory()

    def fingerprint(self) -> object:
        """Cheap, and differs after any change that would add or remove a device."""
        host = self._host
        nodes = sysfs.names(host.path("/dev/dri")), host.has_device("/dev/kfd")
        return kfd.generation(host), pci.bound(host), nodes

    def scan(self) -> Inventory:
        """Reads again when the topology moves meanwhile, since node numbers shift."""
        for _ in range(_ATTEMPTS):
            before = kfd.generation(self._host)
            inventory = self._read()
            if kfd.generation(self._host) == before:
                self._last = inventory
                return inventory
        problem = Problem("unsettled", "KFD's topology keeps changing", "wait for the driver")
        return replace(self._last, problems=(problem,))

    def _read(self) -> Inventory:
        host = self._host
        topology = self._topology.read()
        nodes = {node.number: node for node in topology.gpus}
        by_gpu, found = self._devices(topology)
        first = {bdf: nodes[parts[0].kfd_node] for bdf, parts in by_gpu.items()}
        bdfs = sorted({*pci.bound(host), *first})
        jobs = {bdf: partial(_read_gpu, host, bdf, first.get(bdf)) for bdf in bdfs}
        answers = self._readers.run(jobs, self._patience)

        gpus, edges = [], {}
        for bdf in bdfs:
            silent = Gpu(bdf, _pci_id(first.get(bdf)), mode_unreadable=True)
            gpu, edges[bdf] = answers.get(bdf) or (silent, [])
            parts = tuple(by_gpu.get(bdf, ()))
            if gpu.mode_unreadable:
                message = f"{bdf} does not answer reads of its sysfs files, or names no mode"
                found.append(Problem("unreadable", message, "wait for its reset to end", bdf))
                last = self._last.gpu(bdf)
                if last and [d.xccs for d in last.devices] == [d.xccs for d in parts]:
                    gpu = replace(last, devices=())
            if parts:
                gpu = _join(gpu, parts, first[bdf], edges[bdf], topology.cpus)
            gpus.append(_with_profiles(gpu))
        found += problems.explain(host, gpus, topology, {problem.bdf for problem in found})
        if by_gpu and not host.has_device("/dev/kfd"):
            remedy = "mount the host's whole /dev into this container, and check udev"
            found.append(Problem("no-device-node", "/dev/kfd does not exist", remedy))
            gpus = [replace(gpu, devices=()) for gpu in gpus]
        return Inventory(
            tuple(gpus),
            _links(by_gpu, edges),
            tuple(found),
            sysfs.text(host.path("/sys/module/amdgpu/version")),
            sysfs.text(host.path("/sys/module/amdgpu/srcversion")),
        )

    def _devices(self, topology: kfd.Topology) -> tuple[dict[str, list[Device]], list[Problem]]:
        by_gpu: dict[str, list[Device]] = defaultdict(list)
        found = []
        for node in topology.gpus:
            device = devices.locate(self._host, node)
            if isinstance(device, Problem):
                found.append(device)
            elif any(
                device.partition == d.partition or device.id == d.id for d in by_gpu[device.bdf]
            ):
                message = (
                    f"KFD node {node.number} repeats partition {device.partition} of {device.bdf}"
                )
                found.append(Problem("duplicate", message, "update the driver", device.bdf))
            else:
                by_gpu[device.bdf].append(device)
        return {
            bdf: sorted(parts, key=lambda d: d.partition) for bdf, parts in by_gpu.items()
        }, found


def _read_gpu(host: Host, bdf: str, node: kfd.Node | None) -> tuple[Gpu, list[kfd.Edge]]:
    """All partitions of a GPU have the same links, and reading one's saves thousands of files."""
    return pci.read_gpu(host, bdf, _pci_id(node)), kfd.read_edges(host, node.number) if node else []


def _pci_id(node: kfd.Node | None) -> int:
    return node.properties.get("device_id", 0) & 0xFFFF if node else 0


def _join(
    gpu: Gpu, parts: tuple[Device, ...], node: kfd.Node, edges: list[kfd.Edge], cpus: list[int]
) -> Gpu:
    unique_id, hive = node.properties.get("unique_id"), node.properties.get("hive_id")
    split = replace(gpu, devices=parts).is_split
    # A partition's unique_id changes with the mode on newer drivers, so it is no serial.
    serial = gpu.serial or (f"{unique_id:016x}" if unique_id and not split else None)
    if basis := serial or (f"{unique_id:016x}" if unique_id else None):
        parts = tuple(
            replace(d, smi_uuid=devices.smi_uuid(basis, gpu.pci_id, d.partition if split else None))
            for d in parts
        )
    numa_node = gpu.numa_node
    if numa_node is None and len(cpus) > 1:
        numa_node = next((edge.to for edge in edges if edge.to in cpus), None)
    target = asics.gfx_target(node.properties.get("gfx_target_version"))
    return replace(
        gpu,
        devices=parts,
        serial=serial,
        gfx_target=target,
        numa_node=numa_node,
        hive=f"{hive:016x}" if hive else None,
        integrated=asics.is_integrated(target),
    )


def _with_profiles(gpu: Gpu) -> Gpu:
    if gpu.virtual or not gpu.compute_modes:
        return gpu
    xccs = sum(device.xccs for device in gpu.devices)
    found = asics.profiles(gpu.pci_id, xccs, gpu.compute_modes, gpu.memory_mode, gpu.memory_modes)
    return replace(gpu, profiles=found)


def _links(by_gpu: dict[str, list[Device]], edges: dict[str, list[kfd.Edge]]) -> tuple[Link, ...]:
    owner = {device.kfd_node: bdf for bdf, parts in by_gpu.items() for device in parts}
    best: dict[tuple[str, str], Link] = {}
    for bdf, outgoing in edges.items():
        for edge in outgoing:
            peer = owner.get(edge.to, bdf)
            pair, kind = (min(bdf, peer), max(bdf, peer)), _LINK_KINDS.get(edge.type, OTHER_LINK)
            if peer != bdf and (pair not in best or _RANK[kind] < _RANK[best[pair].kind]):
                best[pair] = Link(*pair, kind, edge.weight)
    return tuple(best[pair] for pair in sorted(best))
