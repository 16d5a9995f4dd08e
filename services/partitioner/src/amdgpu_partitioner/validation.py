"""Plans against the live driver: asks the GPUs what they allow, and whether they can be written."""

import asyncio
from contextlib import suppress
from functools import partial

from amdcore.deadline import off_loop
from amdcore.driver import partition
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto.holds_pb2 import PartitionRecord
from amdgpu_partitioner import planning, status
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.profiles import Profile
from amdgpu_partitioner.status import Refusal

_PATIENCE = 5.0


class Validator:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._asked_of = Inventory()
        self._answers: dict[tuple[str, str], tuple[str, ...] | None] = {}
        self._lock = asyncio.Lock()

    async def plan(
        self, profile: Profile, inventory: Inventory, record: PartitionRecord
    ) -> Plan | Refusal:
        async with self._lock:
            reported = await self._reported(profile, inventory)
        made = planning.plan(profile, inventory, record.roster, record.pending_memory, reported)
        # Found now, and not after the pods have been evicted.
        for target in made.changes if isinstance(made, Plan) else ():
            name = partition.MEMORY if target.needs_reload else partition.COMPUTE
            if partition.is_read_only(self._host, target.gpu.bdf, name):
                message = f"{name} of {target.name} is read-only; run as root, with /sys writable"
                return Refusal(status.FAILED, message)
        return made

    async def _reported(self, profile: Profile, inventory: Inventory) -> planning.Reported:
        """Only for another memory mode: for the present one, the inventory has the GPU's word."""
        if inventory != self._asked_of:
            self._asked_of, self._answers = inventory, {}
        for gpu in inventory.gpus:
            for group in profile.groups:
                key = (gpu.bdf, group.compute)
                switches = gpu.memory_modes and group.memory not in (None, gpu.memory_mode)
                if switches and key not in self._answers:
                    self._answers[key] = None
                    ask = partial(partition.memory_modes_for, self._host, *key)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_PATIENCE):
                            self._answers[key] = await off_loop(ask)
        return {key: modes for key, modes in self._answers.items() if modes}
