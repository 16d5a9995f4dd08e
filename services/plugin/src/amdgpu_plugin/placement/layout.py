"""A request reduced to counts per physical GPU, and the pair score of AMD's plugin.

A set of devices scores the sum of its pairs' weights, and the lowest score is the best.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from amdcore.model import PCIE, XGMI, Gpu, Inventory

# Same or different GPU, plus the link, plus same or different NUMA node.
SAME_GPU = 10 + 10 + 10
_LINK_WEIGHTS = {XGMI: 10, PCIE: 40}
_NO_LINK = 50


@dataclass(frozen=True)
class Layout:
    """Each tuple has one entry per GPU."""

    weights: tuple[tuple[int, ...], ...]
    hives: tuple[int | None, ...]  # None: linked to no other by XGMI
    sizes: tuple[int, ...]  # how many devices the GPU has

    @cached_property
    def twins(self) -> tuple[int, ...]:
        """For each GPU, the first that it could swap places with."""

        def alike(a: int, b: int) -> bool:
            rows = enumerate(zip(self.weights[a], self.weights[b], strict=True))
            same_links = all(x == y or c in (a, b) for c, (x, y) in rows)
            return same_links and (self.sizes[a], self.hives[a]) == (self.sizes[b], self.hives[b])

        gpus = range(len(self.sizes))
        return tuple(next(other for other in gpus if alike(gpu, other)) for gpu in gpus)


@dataclass(frozen=True)
class Request:
    layout: Layout
    free: tuple[int, ...]
    taken: tuple[int, ...]  # already the container's
    wanted: int  # how many more; at most sum(free)

    def untouched(self, gpu: int) -> bool:
        return self.free[gpu] == self.layout.sizes[gpu]


def describe(inventory: Inventory, gpus: Sequence[Gpu], sizes: Sequence[int]) -> Layout:
    def kind(a: Gpu, b: Gpu) -> str:
        link = inventory.link(a.bdf, b.bdf)
        return link.kind if link else ""

    def weight(a: Gpu, b: Gpu) -> int:
        if a.bdf == b.bdf:
            return SAME_GPU
        return (
            20
            + _LINK_WEIGHTS.get(kind(a, b), _NO_LINK)
            + (10 if a.numa_node == b.numa_node else 20)
        )

    # From links rather than hive ids, which the driver also makes up for lone GPUs.
    hives = list(range(len(gpus)))
    for i, a in enumerate(gpus):
        for j, b in enumerate(gpus[:i]):
            if kind(a, b) == XGMI:
                old, new = hives[i], hives[j]
                hives = [new if hive == old else hive for hive in hives]
    return Layout(
        tuple(tuple(weight(a, b) for b in gpus) for a in gpus),
        tuple(hive if hives.count(hive) > 1 else None for hive in hives),
        tuple(sizes),
    )
