"""From the kubelet's ids to a policy's counts and back."""

from collections.abc import Collection, Mapping, Sequence, Set

from amdcore.model import Inventory
from amdgpu_plugin.catalog import Offer
from amdgpu_plugin.placement import layout
from amdgpu_plugin.placement.policies import POLICIES


class Chooser:
    """For one resource, until its offers change."""

    def __init__(self, inventory: Inventory, offers: Mapping[str, Offer], policy: str) -> None:
        self._policy = POLICIES[policy]
        self._ids: dict[str, list[str]] = {}
        for offer in offers.values():
            self._ids.setdefault(offer.gpu.bdf, []).append(offer.id)
        self._slices: dict[str, list[str]] = {}  # by device
        for offer in offers.values():
            if offer.share.vram_limit_bytes:
                self._slices.setdefault(offer.device.id, []).append(offer.id)
        self._spread = policy == "spread"
        gpus = [offers[ids[0]].gpu for ids in self._ids.values()]
        self._layout = layout.describe(inventory, gpus, [len(ids) for ids in self._ids.values()])

    def choose(
        self,
        available: Sequence[str],
        required: Sequence[str],
        size: int,
        avoid: Collection[str] = (),
    ) -> list[str]:
        """Answers any request: ids that are unknown or to be avoided only make up the number."""
        chosen = dict.fromkeys(required)
        usable = set(available).difference(chosen, avoid)
        if together := self._on_one_device(usable, chosen.keys(), size - len(chosen)):
            return [*chosen, *together]
        free = [[id for id in ids if id in usable] for ids in self._ids.values()]
        request = layout.Request(
            self._layout,
            free=tuple(map(len, free)),
            taken=tuple(len(chosen.keys() & ids) for ids in self._ids.values()),
            wanted=max(min(size - len(chosen), sum(map(len, free))), 0),
        )
        for ids, count in zip(free, self._policy(request), strict=True):
            chosen |= dict.fromkeys(ids[:count])
        for id in available:
            if len(chosen) >= size:
                break
            chosen[id] = None
        return list(chosen)

    def _on_one_device(self, usable: set[str], chosen: Set[str], wanted: int) -> list[str]:
        """Slices of one device add up to one larger slice, which is what a container wants."""
        fitting = [
            free
            for ids in self._slices.values()
            if chosen <= set(ids)
            if len(free := [id for id in ids if id in usable]) >= wanted > 0
        ]
        return (max if self._spread else min)(fitting, key=len)[:wanted] if fitting else []
