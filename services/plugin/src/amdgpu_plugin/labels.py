"""The node's labels, as small functions of the inventory that merge."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from amdcore import asics
from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin.catalog import Catalog

Labels = dict[str, str]
_LIMIT = 63
_FIRMWARE_BLOCKS = {"VCE", "UVD", "MC", "ME", "PFP", "CE", "RLC", "MEC", "SMC", "SDMA0"}
# AMD's partition guide spells three of the labeller's keys differently.
_GUIDE_SPELLINGS = {
    "amd.com/gpu.compute-memory-partition": "amd.com/compute-memory-partition",
    "amd.com/gpu.compute-partitioning-supported": "amd.com/compute-partition-supported",
    "amd.com/gpu.memory-partitioning-supported": "amd.com/memory-partition-supported",
}


def _clean(text: str, limit: int = _LIMIT) -> str:
    """Valid as a label's value or the end of its key. Long texts stay distinct."""
    text = re.sub(r"[()]", "", text.strip()).replace(" ", "_")
    text = re.sub(r"_*(?:[^A-Za-z0-9_.-]_*)+", "_", text).strip("_.-")
    if len(text) <= limit:
        return text
    return f"{text[: limit - 7]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _counted(name: str, found: Iterable[object]) -> Labels:
    texts = [str(value) for value in found if value is not None and _clean(str(value))]
    counts = Counter(_clean(text, _LIMIT - len(f"gpu.{name}.")) for text in texts)
    labels = {f"beta.amd.com/gpu.{name}.{value}": str(n) for value, n in counts.items()}
    if len(counts) == 1:
        return labels | {f"{p}/gpu.{name}": _clean(texts[0]) for p in ("amd.com", "beta.amd.com")}
    return labels | {key.removeprefix("beta."): n for key, n in labels.items()}


def _per_device(read: Callable[[Device], object]) -> Callable[[str, Inventory], Labels]:
    return lambda name, inventory: _counted(name, map(read, inventory.devices))


def _per_gpu(read: Callable[[Gpu], object]) -> Callable[[str, Inventory], Labels]:
    return lambda name, inventory: _counted(name, map(read, inventory.gpus))


def _per_node(read: Callable[[Inventory], object]) -> Callable[[str, Inventory], Labels]:
    def label(name: str, inventory: Inventory) -> Labels:
        value = read(inventory)
        text = str(value).lower() if isinstance(value, bool) else _clean(str(value))
        return {} if value is None else {f"amd.com/gpu.{name}": text}

    return label


def _vram(device: Device) -> str | None:
    return f"{((device.vram_bytes >> 20) + 512) // 1024}G" if device.vram_bytes else None


def _firmware(name: str, inventory: Inventory) -> Labels:
    counts = Counter(
        f"beta.amd.com/gpu.{name}.{firmware.block}.{kind}.{version}"
        for gpu in inventory.gpus
        for firmware in gpu.firmware
        for kind, version in (("fw", firmware.version), ("feat", firmware.feature))
        if firmware.block in _FIRMWARE_BLOCKS and version is not None
    )
    return {key: str(count) for key, count in counts.items()}


def _style(inventory: Inventory) -> str | None:
    styles = {gpu.style for gpu in inventory.gpus} - {None}
    return styles.pop() if len(styles) == 1 else None


def _partitions(name: str, inventory: Inventory) -> Labels:
    counts = Counter(gpu.style for gpu in inventory.gpus for _ in gpu.devices if gpu.style)
    return {f"amd.com/gpu.{name}.{style}": str(count) for style, count in counts.items()}


LABELLERS: dict[str, Callable[[str, Inventory], Labels]] = {
    "vram": _per_device(_vram),
    "simd-count": _per_device(lambda device: device.simds),
    "cu-count": _per_device(lambda device: device.cus),
    "device-id": _per_gpu(lambda gpu: f"{gpu.pci_id:04x}"),
    "product-name": _per_gpu(
        lambda gpu: _clean(gpu.product_name or "", 1 << 16) or gpu.market_name
    ),
    "family": _per_gpu(lambda gpu: asics.family(gpu.gfx_target or "")),
    "gfx-target": _per_gpu(lambda gpu: gpu.gfx_target),
    "firmware": _firmware,
    "driver-version": _per_node(lambda inventory: inventory.driver_version or ""),
    "driver-src-version": _per_node(lambda inventory: inventory.driver_src_version or ""),
    "compute-memory-partition": _per_node(_style),
    "compute-partitioning-supported": _per_node(lambda i: any(g.compute_modes for g in i.gpus)),
    "memory-partitioning-supported": _per_node(lambda i: any(g.memory_modes for g in i.gpus)),
    "count": _per_node(lambda inventory: len(inventory.gpus)),
    "partitions": _partitions,
}
_SHARING = ("sharing", "slices", "slice-cu-count", "slice-vram")
_OURS = re.compile(rf"(beta\.)?amd\.com/gpu\.({'|'.join((*LABELLERS, *_SHARING))})(\..+)?")


def compute(inventory: Inventory, switched_off: Collection[str] = ()) -> Labels:
    """Only GPUs with a usable device count, and a node without one gets no label."""
    usable = tuple(gpu for gpu in inventory.gpus if gpu.devices)
    inventory = Inventory(usable, (), (), inventory.driver_version, inventory.driver_src_version)
    labels: Labels = {}
    for name, labeller in LABELLERS.items():
        if usable and name not in switched_off:
            labels |= labeller(name, inventory)
    return labels | {alias: labels[key] for key, alias in _GUIDE_SPELLINGS.items() if key in labels}


def sharing(catalog: Catalog) -> Labels:
    """How the node is shared. A size is given only where every slice has the same."""
    if catalog.pooled:
        return {"amd.com/gpu.sharing": "hami"} if catalog.resources else {}
    offered = (offer.share for offers in catalog.resources.values() for offer in offers.values())
    shares = [share for share in offered if share.vram_limit_bytes]
    found: tuple[set[object], ...] = (
        {"time-share" if share.time_shared else "slices" for share in shares},
        set(Counter(share.place for share in shares).values()),
        {share.cus.bit_count() for share in shares},
        {f"{((share.vram_limit_bytes >> 20) + 512) // 1024}G" for share in shares},
    )
    labels = {"amd.com/gpu.sharing": "mixed"} if shares else {}
    for name, seen in zip(_SHARING, found, strict=True):
        if len(seen) == 1 and (value := seen.pop()):
            labels[f"amd.com/gpu.{name}"] = str(value)
    return labels


def is_ours(key: str) -> bool:
    return _OURS.fullmatch(key) is not None or key in _GUIDE_SPELLINGS.values()
