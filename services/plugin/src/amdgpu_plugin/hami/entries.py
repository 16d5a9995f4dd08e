"""The node's devices as HAMi's scheduler is told of them, and the ids that go with them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from amdcore import hami_ids
from amdcore.model import XGMI, Device, Gpu, Inventory
from amdgpu_plugin import masks
from amdgpu_plugin.catalog import Catalog, Offer
from amdgpu_plugin.grants import MIB, Place
from amdgpu_plugin.hami import notation
from amdgpu_plugin.settings import PluginSettings

_LAST_PARTITION_LACKS = 16 * MIB


@dataclass(frozen=True)
class Entry:
    id: str
    resource: str
    gpu: Gpu
    device: Device
    count: int  # how many containers it takes
    mib: int
    cus: int
    mode: str  # the compute mode of an entry that is not shared, else empty

    @property
    def place(self) -> Place:
        return self.device.bdf, self.device.partition

    @property
    def shape(self) -> masks.Shape:
        return replace(masks.Shape.of(self.gpu, self.device), cus=self.cus)

    @property
    def kubelet_ids(self) -> list[str]:
        return [f"{self.device.id}#{n}" for n in ([self.mode] if self.mode else range(self.count))]


def describe(whole: Catalog, settings: PluginSettings, operating_mode: str) -> tuple[Entry, ...]:
    """From a catalog of whole devices. One whose VRAM is not known cannot be booked."""
    offers = [(name, o) for name, found in whole.resources.items() for o in found.values()]
    ids = hami_ids.of_devices(whole.inventory)
    entries = []
    for resource, offer in offers:
        gpu, device = offer.gpu, offer.device
        hard = operating_mode == "partition" and gpu.style and gpu.compute_modes
        shared = settings.split_count or (2 if masks.generation(gpu) >= 12 else 10)
        vram, cus = _capacity(gpu, device)
        entries.append(
            Entry(
                ids[device.id],
                resource,
                gpu,
                device,
                1 if hard else shared,
                min(int(vram // MIB * settings.device_memory_scaling), 2**31 - 1),
                min(cus, masks.MAX_CUS),
                (gpu.compute_mode or "").lower() if hard else "",
            )
        )
    return tuple(sorted((e for e in entries if e.mib > 0), key=lambda entry: entry.device.id))


def pooled(whole: Catalog, entries: Sequence[Entry]) -> Catalog:
    resources: dict[str, dict[str, Offer]] = {}
    for entry in entries:
        offer = whole.resources[entry.resource][entry.device.id]
        offers = resources.setdefault(entry.resource, {})
        offers |= {id: replace(offer, id=id) for id in entry.kubelet_ids}
    listed = {entry.device.id for entry in entries}
    left_out = (
        f"{id} is not offered, since its VRAM size cannot be read"
        for offers in whole.resources.values()
        for id in offers
        if id not in listed
    )
    return Catalog(whole.inventory, resources, (*whole.warnings, *left_out), pooled=True)


def _capacity(gpu: Gpu, device: Device) -> tuple[int, int]:
    """The driver rounds partitions up and shortens the last; none may exceed an equal share."""
    sizes = [d.vram_bytes for d in gpu.devices if d.vram_bytes]
    if not gpu.is_split or not device.vram_bytes:
        return device.vram_bytes or 0, device.cus
    expected = next((p.partitions for p in gpu.profiles if p.compute_mode == gpu.compute_mode), 0)
    equal = sum(sizes) // len(sizes) - (_LAST_PARTITION_LACKS if len(sizes) < expected else 0)
    cus = sum(d.cus for d in gpu.devices) // len(gpu.devices)
    return min(device.vram_bytes, equal), min(device.cus, cus)


def resolve(id: str, entries: Sequence[Entry]) -> Entry | None:
    """By its id, by a UUID or kubelet id that only it has, or by an older scheduler's number."""
    key = id.partition("#")[0]
    for found in (
        [e for e in entries if e.id == key],
        [e for e in entries if key in (e.device.smi_uuid, e.device.rocr_uuid, e.device.id)],
    ):
        if found:
            return found[0] if len(found) == 1 else None
    if legacy := re.search(r"AMDGPU-([0-9]{1,6})$", id):
        numbered = [entry for entry in entries for _ in range(entry.count)]
        return numbered[int(legacy[1])] if int(legacy[1]) < len(numbered) else None
    return None


def annotation(entries: Sequence[Entry], inventory: Inventory, closed: Collection[str]) -> str:
    """`closed` has the ids of the entries that the scheduler must not book."""
    bdfs = sorted({entry.gpu.bdf for entry in entries})
    described = (
        {
            "id": entry.id,
            "index": entry.device.card,
            "count": entry.count,
            "devmem": entry.mib,
            "devcore": entry.cus,
            "type": _type(entry.gpu),
            "numa": -1 if entry.gpu.numa_node is None else entry.gpu.numa_node,
            "mode": entry.mode,
            "health": entry.id not in closed,
            "devicevendor": "amd",
            "custominfo": _custom_info(entry, inventory, bdfs),
        }
        for entry in entries
    )
    return notation.compact([{k: v for k, v in fields.items() if v} for fields in described])


def _type(gpu: Gpu) -> str:
    """The scheduler overlooks a type without `amd`, and splits allocations at punctuation."""
    name = " ".join(re.sub("[,:;]", " ", gpu.market_name or gpu.product_name or "").split())[:100]
    return name if "amd" in name.lower() else f"AMD {name}" if name else "amd-gpu"


def _custom_info(entry: Entry, inventory: Inventory, bdfs: Sequence[str]) -> dict[str, object]:
    gpu, split = entry.gpu, entry.gpu.is_split
    profiles = [
        {
            "ProfileIndex": index,
            "Type": profile.compute_mode,
            "MemoryCaps": ",".join(profile.memory_modes),
            "NumPartitions": profile.partitions,
            "XCCPerPartition": profile.xccs,
        }
        for index, profile in enumerate(gpu.profiles)
    ]
    info = {
        "computeQueues": entry.device.queue_slots,
        "cuPerWGP": entry.shape.wgp,
        "partitionProfile": split and gpu.style,
        "partitionProfiles": not split and profiles,
        "pciBDF": gpu.bdf,
        "xgmiPeers": [b for b in bdfs if (to := inventory.link(gpu.bdf, b)) and to.kind == XGMI],
    }
    return {key: value for key, value in info.items() if value}
