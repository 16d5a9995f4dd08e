"""Which of the partitioner's holds are in force."""

import time
from dataclasses import dataclass

from amdcore.model import Inventory
from amdcore.proto import holds_pb2


@dataclass(frozen=True)
class Hold:
    id: str  # empty for one that is implied by a reboot
    bdf: str
    reason: str
    expires: float


def now() -> float:
    """The clock of leases. All containers share it, and setting the date does not move it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def in_force(
    holds: holds_pb2.Holds, inventory: Inventory, boot_id: str, started: float, moment: float
) -> tuple[Hold, ...]:
    """`started` is when the caller began, which bounds the holds that a reboot implies."""
    if holds.boot_id == boot_id:
        found = [Hold(hold.id, hold.bdf, hold.reason, hold.expires) for hold in holds.holds]
    else:
        found = [
            Hold(
                "",
                gpu.bdf,
                f"waiting to return to {wanted.compute_mode}/{wanted.memory_mode} after a reboot",
                started + holds.boot_hold_seconds,
            )
            for wanted in holds.layout
            if (gpu := inventory.gpu(wanted.bdf))
            and (gpu.compute_mode, gpu.memory_mode) != (wanted.compute_mode, wanted.memory_mode)
        ]
    return tuple(hold for hold in found if hold.expires > moment)
