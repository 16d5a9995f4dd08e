"""CU masks as integers, bit n for CU n: their spelling, and which ones a GPU can run.

The driver deals a mask's bits out to the XCCs in turn, and RDNA schedules CUs in pairs (WGPs). A
mask that splits a pair is ignored, and a queue with no CU on one of its XCCs can hang.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from amdcore.model import Device, Gpu

MAX_CUS = 4096
_ITEM = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def span(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


def runs(mask: int) -> Iterator[tuple[int, int]]:
    """The first CU and the length of each run, ascending."""
    for run in re.finditer("1+", f"{mask:b}"[::-1]):
        yield run.start(), len(run[0])


def spell(mask: int) -> str:
    return ",".join(f"{at}-{at + n - 1}" if n > 1 else str(at) for at, n in runs(mask))


def parse(text: str) -> int:
    """From a list such as `0-3,8`. Raises ValueError."""
    mask = 0
    for item in filter(None, text.replace(" ", "").split(",")):
        match = _ITEM.fullmatch(item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CUS:
            raise ValueError(f"{item[:40]!r} is not a CU or a range of CUs")
        mask |= span(int(match[1]), int(match[2] or match[1]) - int(match[1]) + 1)
    return mask


@dataclass(frozen=True)
class Shape:
    cus: int
    xccs: int = 1
    wgp: int = 1  # CUs that go together

    @classmethod
    def of(cls, gpu: Gpu, device: Device) -> "Shape":
        return cls(min(device.cus, MAX_CUS), device.xccs, 2 if generation(gpu) >= 10 else 1)

    @property
    def step(self) -> int:
        """The size of the smallest safe mask. Aligned multiples of it are even over the XCCs."""
        return self.xccs * self.wgp

    @property
    def everything(self) -> int:
        return span(0, self.cus)

    def pick(self, count: int, free: int, first: int = 0) -> int:
        """The lowest `count` free CUs, with those in `first` ahead of the rest.

        It takes more, or other ones, only for safety, and fewer when there are no more. 0 when
        no safe mask is left.
        """
        unit = span(0, self.wgp)
        units = [n for n in range(self.cus // self.wgp) if free >> n * self.wgp & unit == unit]
        units.sort(key=lambda n: not first >> n * self.wgp & 1)
        one_each = {n % self.xccs: n for n in reversed(units)}
        if len(one_each) < self.xccs:
            return 0
        needed = set(one_each.values())
        more = max(-(-count // self.wgp) - len(needed), 0)
        chosen = [*needed, *[n for n in units if n not in needed][:more]]
        return sum(unit << n * self.wgp for n in chosen)


def generation(gpu: Gpu) -> int:
    """9 for gfx942, 12 for gfx1201; 0 when it is not known."""
    return int(gpu.gfx_target[3:-2] or 0) if gpu.gfx_target else 0
