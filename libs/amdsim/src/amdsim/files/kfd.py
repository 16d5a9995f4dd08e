"""KFD's topology: CPU nodes first, then each GPU's partitions in the order they were added."""

from collections.abc import Iterator, Mapping

from amdsim.machine import OLD_KERNEL, Machine, SimGpu, digest
from amdsim.tree import Directory, Files

TOPOLOGY = "sys/class/kfd/kfd/topology"
_PCIE, _XGMI = 2, 11
_Link = tuple[str, int, int, int]  # directory, node_to, type, weight


def lines(properties: Mapping[str, int]) -> str:
    return "".join(f"{key} {value}\n" for key, value in properties.items())


def render(machine: Machine) -> Files:
    if not (machine.driver_loaded and machine.has_kfd):
        return {}
    topology = machine.captured_topology or _topology(machine)
    files: Files = {f"{TOPOLOGY}/{name}": content for name, content in topology.items()}
    return files | {"sys/class/kfd/kfd/proc": Directory(), "dev/kfd": ""}


def identity(gpu: SimGpu, partition: int) -> Files:
    """The files of a GPU node that captures often lack."""
    bank = {"heap_type": 1, "size_in_bytes": gpu.vram(partition), "flags": 0}
    return {
        "gpu_id": f"{gpu.gpu_id(partition)}\n",
        "name": "ip discovery\n",
        "mem_banks/0/properties": lines(bank),
    }


def _topology(machine: Machine) -> Files:
    files: Files = {"generation_id": f"{machine.generation}\n"}
    listed = [(gpu, partition) for gpu in machine.kfd_order for partition in gpu.listed]
    nodes = dict(enumerate(listed, machine.sockets))
    for socket in range(machine.sockets):
        cpu = {"cpu_cores_count": 64, "simd_count": 0, "location_id": 0, "drm_render_minor": 0}
        files[f"nodes/{socket}/properties"] = lines(cpu)
        files[f"nodes/{socket}/gpu_id"] = "0\n"
    for number, (gpu, partition) in nodes.items():
        own = identity(gpu, partition) | {"properties": lines(_properties(machine, gpu, partition))}
        counts = {"io_links": 0, "p2p_links": 0}
        for directory, to, kind, weight in _links(machine, number, nodes):
            own[f"{directory}/{counts[directory]}/properties"] = (
                f"type {kind}\nnode_from {number}\nnode_to {to}\nweight {weight}\nmax_bandwidth 0\n"
            )
            counts[directory] += 1
        files |= {f"nodes/{number}/{name}": content for name, content in own.items()}
    return files


def _properties(machine: Machine, gpu: SimGpu, partition: int) -> dict[str, int]:
    model, split = gpu.model, gpu.partitions > 1
    domain, bus, device, function = (int(part, 16) for part in gpu.bdf.replace(".", ":").split(":"))
    xccs, simd_per_cu = model.xccs // gpu.partitions, 2 if model.rdna else 4
    own_id = split and gpu.serial and machine.kernel != OLD_KERNEL
    return {
        "cpu_cores_count": 0,
        "simd_count": model.cus // gpu.partitions * simd_per_cu,
        "mem_banks_count": 1,
        "wave_front_size": 32 if model.rdna else 64,
        "array_count": model.arrays * xccs,
        "simd_arrays_per_engine": 2 if model.rdna else 1,
        # This counts fused-off CUs too, so the CU count cannot be derived from it.
        "cu_per_simd_array": -(-model.cus // model.xccs // model.arrays),
        "simd_per_cu": simd_per_cu,
        "gfx_target_version": model.gfx_version,
        "vendor_id": 0x1002,
        "device_id": model.pci_id,
        "location_id": bus << 8 | device << 3 | function | partition,
        "domain": domain,
        "drm_render_minor": gpu.slots[partition].render or 0,
        "hive_id": gpu.hive,
        "num_cp_queues": model.queues,
        "local_mem_size": 0,
        "unique_id": digest(gpu.serial, partition * xccs) if own_id else gpu.serial,
        "num_xcc": xccs,
    }


def _links(
    machine: Machine, number: int, nodes: Mapping[int, tuple[SimGpu, int]]
) -> Iterator[_Link]:
    gpu = nodes[number][0]
    on_package = gpu.model.carve_out == 0
    yield ("io_links", gpu.socket, _XGMI, 13) if on_package else ("io_links", gpu.socket, _PCIE, 20)
    for socket in set(range(machine.sockets)) - {gpu.socket}:
        yield "p2p_links", socket, _PCIE, 52
    for other, (peer, _) in nodes.items():
        if other == number:
            continue
        if peer is gpu:
            yield "io_links", other, _XGMI, 13
        elif gpu.hive and gpu.hive == peer.hive:
            yield "io_links", other, _XGMI, 15 if gpu.partitions == peer.partitions == 1 else 41
        elif machine.peer_to_peer and not (gpu.model.rdna or peer.model.rdna):
            yield "p2p_links", other, _PCIE, 40 if gpu.socket == peer.socket else 72
