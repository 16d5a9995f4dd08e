"""Which record belongs to which GPU. A record follows the card's serial, and else its address."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from amdcore import documents
from amdcore.errors import BadInput
from amdcore.model import Gpu, Inventory
from amdgpu_health import record as records
from amdgpu_health import rules
from amdgpu_health.findings import DRIVERLESS
from amdgpu_health.record import Record

_DEPARTED_LIMIT = 256
_MATCHES: tuple[Callable[[Record, Gpu], object], ...] = (
    # First, since virtual functions can share a serial.
    lambda record, gpu: (record.bdf, record.serial) == (gpu.bdf, gpu.serial),
    lambda record, gpu: record.serial == gpu.serial,
    # A serial that cannot be read just now does not make it another card.
    lambda record, gpu: record.bdf == gpu.bdf and not (record.serial and gpu.serial),
)


def matched(known: Sequence[Record], inventory: Inventory, boot_id: str) -> list[Record]:
    """One record for each address that has or had a GPU, in order, and then the departed."""
    left = sorted(known, key=lambda record: record.departed)
    found: dict[str, Record] = {}
    for matches in _MATCHES:
        for gpu in inventory.gpus:
            place = next((n for n, record in enumerate(left) if matches(record, gpu)), None)
            if place is not None and gpu.bdf not in found:
                found[gpu.bdf] = _seen(left.pop(place), gpu, boot_id)
    for gpu in inventory.gpus:
        # A GPU that has never had a device, such as one that ROCm does not support, is not judged.
        if gpu.bdf not in found and gpu.devices:
            found[gpu.bdf] = _seen(Record(gpu.bdf), gpu, boot_id)
    departed = []
    driverless = {problem.bdf for problem in inventory.problems if problem.code in DRIVERLESS}
    for record in (records.unbound(r) if r.bdf in driverless else r for r in left):
        if not (record.departed or inventory.gpu(record.bdf) or record.bdf in found):
            found[record.bdf] = record
        elif (gone := departure(record)).faults or gone.baselines:
            departed.append(gone)
    return [*(found[bdf] for bdf in sorted(found)), *departed[:_DEPARTED_LIMIT]]


def departure(record: Record) -> Record:
    """Only what belongs to the card itself goes with it."""
    faults = {
        code: fault
        for code, fault in record.faults.items()
        if code == rules.CORDONED or code not in rules.ALL or rules.ALL[code].latches
    }
    return replace(record, departed=True, faults=faults, episodes={})


def _seen(record: Record, gpu: Gpu, boot_id: str) -> Record:
    if record.boot_id != boot_id:
        record = records.rebooted(record, boot_id)
    return replace(
        record,
        bdf=gpu.bdf,
        serial=gpu.serial or record.serial,
        devices=len(gpu.devices) or record.devices,
        departed=False,
    )


def named(name: str, known: Sequence[Record], inventory: Inventory) -> str:
    """The address of the GPU that an operator means. Raises BadInput."""
    wanted = name.strip().lower()
    present = {record.bdf: record for record in known if not record.departed}
    spellings = {
        bdf: {bdf, bdf.removeprefix("0000:"), record.serial} for bdf, record in present.items()
    }
    for index, gpu in enumerate(inventory.gpus):
        ids = (id for d in gpu.devices for id in (d.id, d.smi_uuid, d.rocr_uuid) if id)
        spellings.get(gpu.bdf, set()).update((str(index), *(id.lower() for id in ids)))
    fitting = [bdf for bdf, names in spellings.items() if wanted and wanted in names]
    if len(fitting) > 1:
        raise BadInput(f"{name!r} names {' and '.join(fitting)}; give the address")
    if not fitting:
        raise BadInput(documents.unknown("GPU", name, present))
    return fitting[0]
