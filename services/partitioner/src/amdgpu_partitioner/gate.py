"""When to try a write on a GPU that no pod holds any more."""

import math
from dataclasses import dataclass, replace

FIRST_PAUSE = 0.1


@dataclass(frozen=True)
class Gate:
    """The driver's process list is advice. It can be wrong both ways, so only a write decides."""

    opened: float  # when the last pod had gone
    refusal: str = ""  # of the last try
    pids: frozenset[int] = frozenset()  # every KFD process at the last try
    tried: float = -math.inf
    pause: float = 0.0

    def is_due(self, now: float, holders: bool, pids: frozenset[int], idle_wait: float) -> bool:
        if holders and now - self.opened < idle_wait:
            return False
        return now >= self.tried + self.pause or bool(self.pids - pids)

    def refused(
        self, why: str, now: float, pids: frozenset[int], shortest: float, longest: float
    ) -> "Gate":
        """Pauses start short after an exit, since KFD lets go of a process a moment later."""
        pause = shortest if self.pids - pids else max(self.pause * 2, shortest)
        return replace(self, refusal=why, pids=pids, tried=now, pause=min(pause, longest))
