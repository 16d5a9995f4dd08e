"""The allocation policies. Each says how many devices to take from each GPU."""

from collections.abc import Callable
from dataclasses import replace

from amdgpu_plugin.placement import search
from amdgpu_plugin.placement.layout import Request

_MORE_THAN_ANY_SCORE = 1 << 40


def besteffort(request: Request) -> list[int]:
    return search.best(request)


def binpack(request: Request) -> list[int]:
    return search.best(request, break_cost=_MORE_THAN_ANY_SCORE)


def spread(request: Request) -> list[int]:
    """Deals devices out in rounds, to the least used GPUs first. The pair score settles ties."""
    gpus = range(len(request.free))
    counts = [0] * len(gpus)
    while missing := request.wanted - sum(counts):
        taken = tuple(request.taken[gpu] + counts[gpu] for gpu in gpus)
        rank = {
            gpu: (taken[gpu], -request.free[gpu] / request.layout.sizes[gpu])
            for gpu in gpus
            if counts[gpu] < request.free[gpu]
        }
        first = min(rank.values())
        turn = tuple(int(rank.get(gpu) == first) for gpu in gpus)
        dealt = search.best(
            replace(request, free=turn, taken=taken, wanted=min(missing, sum(turn)))
        )
        counts = [old + new for old, new in zip(counts, dealt, strict=True)]
    return counts


POLICIES: dict[str, Callable[[Request], list[int]]] = {
    policy.__name__: policy for policy in (besteffort, binpack, spread)
}
