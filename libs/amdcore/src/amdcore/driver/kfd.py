"""KFD's topology: one node per CPU socket, whole GPU or partition."""

import errno
import re
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from amdcore import deadline
from amdcore.driver import sysfs
from amdcore.host import Host

_VRAM_HEAPS = (1, 2)
# Link files are most of a scan, so only the fields that are used get parsed.
_LINK_FIELDS = re.compile(r"^(type|node_to|weight) ([0-9]{1,10})\b", re.MULTILINE)


@dataclass(frozen=True)
class Node:
    number: int
    properties: dict[str, int]
    gpu_id: int | None
    vram_bytes: int | None

    @property
    def address(self) -> str:
        """A BDF whose function bits may be a partition id."""
        location = self.properties.get("location_id", 0)
        domain, bus = self.properties.get("domain", 0), location >> 8 & 0xFF
        return f"{domain:04x}:{bus:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"

    @property
    def partition(self) -> int:
        location = self.properties.get("location_id", 0)
        return location >> 28 & 0xF or location & 7


@dataclass(frozen=True)
class Edge:
    to: int
    type: int
    weight: int | None


@dataclass
class Topology:
    gpus: list[Node] = field(default_factory=list)
    cpus: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)  # by the reader's device cgroup
    unreadable: list[int] = field(default_factory=list)


def generation_id(host: Host) -> str | None:
    return sysfs.text(f"{host.root}/sys/class/kfd/kfd/topology/generation_id")


def generation(host: Host) -> tuple[str | None, tuple[str, ...]]:
    """Differs after any change of topology."""
    return generation_id(host), tuple(sysfs.names(host.kfd / "topology/nodes"))


class TopologyReader:
    """Reads the nodes on one thread, and goes round a node that hangs."""

    def __init__(self, host: Host, patience: float) -> None:
        self._host, self._patience = host, patience
        self._hung: dict[int, Future[Topology]] = {}

    def read(self) -> Topology:
        self._hung = {number: read for number, read in self._hung.items() if not read.done()}
        while True:
            visited, progress = [-1], 0
            read = deadline.start(
                partial(read_topology, self._host, set(self._hung), visited.append)
            )
            while progress < (progress := len(visited)):
                with suppress(TimeoutError):
                    return read.result(self._patience)
            if visited[-1] < 0:
                return read.result()  # still listing the directory, which asks nothing of a GPU
            self._hung[visited[-1]] = read


def read_topology(host: Host, skip: Collection[int], visit: Callable[[int], object]) -> Topology:
    topology = Topology()
    base = f"{host.kfd}/topology/nodes"
    for number in sysfs.numbered(base):
        if number in skip:
            topology.unreadable.append(number)
            continue
        visit(number)
        directory = f"{base}/{number}"
        try:
            properties = sysfs.properties(sysfs.read(f"{directory}/properties"))
        except OSError as error:
            refused = error.errno in (errno.EPERM, errno.EACCES)
            (topology.refused if refused else topology.unreadable).append(number)
            continue
        if properties.get("simd_count"):
            gpu_id = sysfs.number(f"{directory}/gpu_id") or None
            topology.gpus.append(Node(number, properties, gpu_id, _vram(directory)))
        elif "simd_count" in properties or "cpu_cores_count" in properties:
            topology.cpus.append(number)
        else:
            topology.unreadable.append(number)
    return topology


def read_edges(host: Host, number: int) -> list[Edge]:
    """Direct links first."""
    directory = f"{host.kfd}/topology/nodes/{number}"
    links = (
        dict(_LINK_FIELDS.findall(content))
        for kind in ("io_links", "p2p_links")
        for content in _each(f"{directory}/{kind}")
    )
    return [
        Edge(int(link["node_to"]), int(link["type"]), int(link.get("weight", 0)) or None)
        for link in links
        if "node_to" in link and "type" in link
    ]


def _vram(directory: str) -> int | None:
    banks = map(sysfs.properties, _each(f"{directory}/mem_banks"))
    return (
        sum(b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in _VRAM_HEAPS) or None
    )


def _each(directory: str) -> list[str]:
    return [sysfs.text(f"{directory}/{n}/properties") or "" for n in sysfs.numbered(directory)]
