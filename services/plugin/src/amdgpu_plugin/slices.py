"""Equal slices for the stock scheduler. A slice's id alone fixes its CUs and its VRAM."""

import re
from collections import defaultdict
from collections.abc import Iterable

from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin import masks
from amdgpu_plugin.grants import MIB, Grant, Place, Share

_ID = re.compile(r"(.+)-(slice|turn)-([1-9][0-9]{0,3})-of-([1-9][0-9]{0,3})")
_MAX_TIME_SHARES = 256


def most(gpu: Gpu, device: Device, time_share: bool) -> int:
    """The largest count of slices that the device can honour."""
    shape = masks.Shape.of(gpu, device)
    by_compute = _MAX_TIME_SHARES if time_share else shape.cus // shape.step
    return min(by_compute, (device.vram_bytes or 0) // MIB)


def cut(gpu: Gpu, device: Device, count: int, time_share: bool) -> dict[str, Share]:
    word = "turn" if time_share else "slice"
    return {
        f"{device.id}-{word}-{n}-of-{count}": _share(gpu, device, n, count, time_share)
        for n in range(1, count + 1)
    }


def _share(gpu: Gpu, device: Device, number: int, count: int, time_share: bool) -> Share:
    shape = masks.Shape.of(gpu, device)
    size = 0 if time_share else shape.cus // shape.step // count * shape.step
    vram = (device.vram_bytes or 0) // MIB // count * MIB
    return Share(
        device.bdf, device.partition, device.id, masks.span((number - 1) * size, size), vram
    )


def is_slice(id: str) -> bool:
    return _ID.fullmatch(id) is not None


def device_id(id: str) -> str:
    """Of the device that a whole GPU's id, a slice's or one of HAMi's names."""
    match = _ID.fullmatch(id)
    return match[1] if match else id.partition("#")[0]


def share_of(id: str, inventory: Inventory) -> Share | None:
    """None when the device is gone."""
    name, match = device_id(id), _ID.fullmatch(id)
    for gpu in inventory.gpus:
        for device in gpu.devices:
            if device.id == name and match:
                return _share(gpu, device, int(match[3]), int(match[4]), match[2] == "turn")
            if device.id == name:
                return Share.whole(device)
    return None


def vram_held(grants: Iterable[Grant], inventory: Inventory) -> dict[Place, int]:
    """The most that the grants can use at once. Init containers run before the rest of a pod."""

    def size(share: Share) -> int:
        device = share.device(inventory)
        return share.vram_limit_bytes or (device and device.vram_bytes) or 0

    by_id: dict[tuple[str, str], Share | None] = {}
    by_pod: dict[tuple[Place, object], dict[str, list[int]]] = {}
    for grant in grants:
        if any("#" in id for id in grant.ids):
            for share in grant.shares:
                kinds = by_pod.setdefault((share.place, grant.pod_uid or grant), defaultdict(list))
                kinds[grant.kind].append(size(share))
        else:  # the kubelet gives later containers an init container's ids again
            by_id |= {(grant.resource, id): share_of(id, inventory) for id in grant.ids}
    held: dict[Place, int] = defaultdict(int)
    for share in filter(None, by_id.values()):
        held[share.place] += size(share)
    for (place, _), kinds in by_pod.items():
        held[place] += sum(kinds["sidecar"]) + max([sum(kinds[""]), *kinds["init"]])
    return dict(held)
