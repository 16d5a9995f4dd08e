"""The exact search for the lowest pair score.

Two devices of one GPU always weigh less than two of different GPUs, so the score is strictly
concave in the counts: every optimum takes all or none of each GPU's free devices, except on one
GPU. The search therefore walks subsets of GPUs, skips those that differ only by interchangeable
GPUs, and cuts a branch that a lower bound shows to be worse than the best so far.
"""

import time
from itertools import accumulate
from operator import mul

from amdgpu_plugin.placement.layout import SAME_GPU, Request

EXACT_UP_TO = 16
TIME_LIMIT = 0.05


def best(request: Request, *, break_cost: int = 0) -> list[int]:
    """How many devices to take from each GPU. Using an untouched GPU adds `break_cost`."""
    if request.wanted in (0, sum(request.free)):
        return list(request.free) if request.wanted else [0] * len(request.free)
    return _Search(request, break_cost).run()


class _Search:
    """Costs are twice the score, so that half a pair is a whole number."""

    def __init__(self, request: Request, break_cost: int) -> None:
        self.request, self.free = request, request.free
        self.weights = request.layout.weights
        gpus = [gpu for gpu, count in enumerate(request.free) if count]
        self.deadline = time.monotonic() + TIME_LIMIT if len(gpus) > EXACT_UP_TO else None
        self.break_cost = 2 * break_cost
        self.untouched = [request.untouched(gpu) for gpu in range(len(self.free))]
        twins = request.layout.twins
        first: dict[tuple[int, int, int], int] = {}
        self.kind = {
            gpu: first.setdefault((twins[gpu], request.free[gpu], request.taken[gpu]), gpu)
            for gpu in gpus
        }
        self.order = sorted(gpus, key=lambda gpu: (-self.free[gpu], self.kind[gpu]))
        nearest = {gpu: self._nearest(gpu) for gpu in first.values()}
        self.nearest = {gpu: nearest[kind] for gpu, kind in self.kind.items()}
        self.counts = [0] * len(self.free)
        self.best: tuple[int, tuple[object, ...], list[int]] | None = None

    def run(self) -> list[int]:
        taken = self.request.taken
        pull = [2 * sum(map(mul, row, taken)) for row in self.weights]
        self._extend(0, self.request.wanted, 0, pull)
        assert self.best
        return self.best[2]

    def _nearest(self, gpu: int) -> list[int]:
        """[n]: the least that a device of this GPU can weigh against n other free devices."""
        others: list[int] = []
        for other, weight in sorted(enumerate(self.weights[gpu]), key=lambda entry: entry[1]):
            others += [weight] * (self.free[other] - (other == gpu))
        return [0, *accumulate(others[: self.request.wanted])]

    def _cost(self, gpu: int, count: int, pull: list[int]) -> int:
        return count * (pull[gpu] + (count - 1) * SAME_GPU) + self.break_cost * self.untouched[gpu]

    def _extend(self, start: int, wanted: int, cost: int, pull: list[int]) -> None:
        """GPUs before `start` are decided, but any one of them may still supply the remainder.

        `pull[gpu]` is what one device of that GPU costs against the devices chosen so far.
        """
        free, counts = self.free, self.counts
        left = sorted(
            (pull[gpu] + self.nearest[gpu][wanted - 1], place, gpu)
            for place, gpu in enumerate(self.order)
            if not counts[gpu]
        )
        if self.best and (cost + self._bound(left, start, wanted) > self.best[0] or self._late()):
            return
        for _, place, gpu in left:
            if free[gpu] >= wanted + (place < start):
                self._consider(gpu, wanted, cost + self._cost(gpu, wanted, pull))
        reach = self._reach()
        for _, place, gpu in left:
            twin = place > start and self.kind[gpu] == self.kind[self.order[place - 1]]
            if place >= start and free[gpu] < wanted and not twin and reach[place] >= wanted:
                count = counts[gpu] = free[gpu]
                pulled = [p + 2 * count * w for p, w in zip(pull, self.weights[gpu], strict=True)]
                self._extend(place + 1, wanted - count, cost + self._cost(gpu, count, pull), pulled)
                counts[gpu] = 0

    def _reach(self) -> list[int]:
        """[place]: the most that the GPUs from there on, and part of a skipped one, can supply."""
        ahead, skipped, reach = sum(self.free), 0, []
        for gpu in self.order:
            reach.append(ahead + skipped)
            ahead -= self.free[gpu]
            if not self.counts[gpu] and self.free[gpu] - 1 > skipped:
                skipped = self.free[gpu] - 1
        return reach

    def _bound(self, left: list[tuple[int, int, int]], start: int, wanted: int) -> int:
        total, missing = 0, wanted
        for price, place, gpu in left:
            count = min(self.free[gpu] - (place < start), missing)
            total, missing = total + count * price, missing - count
            if not missing:
                break
        if self.break_cost:
            missing = wanted - sum(self.free[gpu] for *_, gpu in left if not self.untouched[gpu])
            for gpu in self.order:
                if missing > 0 and self.untouched[gpu] and not self.counts[gpu]:
                    total, missing = total + self.break_cost, missing - self.free[gpu]
        return total

    def _late(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def _consider(self, last: int, count: int, cost: int) -> None:
        if self.best is None or cost <= self.best[0]:
            counts = self.counts.copy()
            counts[last] = count
            candidate = (cost, damage(self.request, counts), counts)
            self.best = min(self.best or candidate, candidate)


def damage(request: Request, counts: list[int]) -> tuple[object, ...]:
    """Ranks equal scores by what they leave for the next pod: whole GPUs, then whole hives."""
    used = [gpu for gpu, count in enumerate(counts) if count]
    hives = request.layout.hives
    entered = {hives[gpu] for gpu in used} - {None}
    members = [gpu for gpu, hive in enumerate(hives) if hive in entered]
    return (
        sum(map(request.untouched, used)),
        len(entered - {hives[gpu] for gpu in members if not request.untouched(gpu)}),
        sum(request.free[gpu] - counts[gpu] for gpu in used),
        sum(request.free[gpu] - counts[gpu] for gpu in members),
        used,
    )
