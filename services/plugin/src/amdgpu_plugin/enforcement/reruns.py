"""Keeps an init container that runs again, as after a reboot, off other pods' CUs.

HAMi's scheduler gives a finished init container's CUs away. The kubelet replays the old variables,
but the hook takes the mask from a file that is written before each start.
"""

from collections.abc import Iterable
from dataclasses import replace

from amdcore.model import Inventory
from amdgpu_plugin import masks
from amdgpu_plugin.grants import Grant, Share


def narrowed(grant: Grant, grants: Iterable[Grant], inventory: Inventory) -> Grant:
    """A mask stays as it is when no safe part of it is left, or the pod could never start."""
    if grant.kind != "init" or not grant.booked:
        return grant
    others = [
        s for g in grants if g.pod_uid != grant.pod_uid and g.kind != "init" for s in g.shares
    ]

    def kept(share: Share) -> Share:
        gpu, device = inventory.gpu(share.bdf), share.device(inventory)
        if not gpu or not device:
            return share
        shape = masks.Shape.of(gpu, device)
        left = own = share.cus or shape.everything
        for other in filter(share.overlaps, others):
            left &= ~(other.cus or shape.everything)
        return (
            share if left == own else replace(share, cus=shape.pick(shape.cus, left) or share.cus)
        )

    return replace(grant, shares=tuple(map(kept, grant.shares)))
