"""What the partitioner must remember across its own death, since no file of the driver shows it."""

import copy
from functools import partial
from pathlib import Path

from amdcore import logs, store
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto.holds_pb2 import PartitionRecord, PartitionStatus

log = logs.get(__name__)


def record_file(host: Host) -> Path:
    return host.state_dir / "partition.json"


def up_to_date(stored: PartitionRecord, inventory: Inventory, boot_id: str) -> PartitionRecord:
    """The record after what the hardware and a reboot have settled by themselves."""
    record = copy.deepcopy(stored)
    if record.boot_id != boot_id:
        record.boot_id, record.deadline, record.warned = boot_id, 0, False
        record.gave_up = record.pending_memory = ""
        del record.broken[:], record.stopped_units[:]
    record.roster[:] = sorted({*record.roster, *(gpu.bdf for gpu in inventory.gpus)})
    # A GPU that the driver has let go of starts afresh.
    record.broken[:] = [bdf for bdf in record.broken if inventory.gpu(bdf)]
    taken = {g.memory_mode for g in inventory.gpus if g.memory_modes} == {record.pending_memory}
    # The request goes with the driver, whether or not the firmware then takes it.
    unloaded = not inventory.gpus and any(p.code == "no-driver" for p in inventory.problems)
    if taken or unloaded:
        record.pending_memory = ""
    return record


class Journal:
    """Change `record` in place, then `commit`."""

    def __init__(self, host: Host) -> None:
        self._path, self._boot_id = record_file(host), host.boot_id()
        stored = store.read_own(self._path, PartitionRecord)
        self._stored = stored or PartitionRecord(boot_id=self._boot_id)
        self.record = copy.deepcopy(self._stored)
        self.rebooted = self.record.boot_id != self._boot_id
        # None until this process has judged the request; a stored status may be out of date.
        self.status: Cell[PartitionStatus | None] = Cell(None)
        self.trouble = ""

    def observe(self, inventory: Inventory) -> None:
        self.record.CopyFrom(up_to_date(self.record, inventory, self._boot_id))

    async def commit(self) -> bool:
        """False when the file could not be written. The record lives on in memory."""
        wanted = copy.deepcopy(self.record)
        try:
            if wanted != self._stored:
                await off_loop(partial(store.write_message, self._path, wanted))
            self._stored, self.trouble = wanted, ""
        except OSError as error:
            self.trouble = f"cannot write {self._path}: {error.strerror}"
        log.standing(str(self._path), self.trouble or None)
        if wanted.status.state:
            self.status.set(wanted.status)
        return not self.trouble
