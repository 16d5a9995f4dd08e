"""Which offers must not go to a pod, and why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from amdcore.holds import Hold
from amdcore.model import Inventory
from amdcore.proto import verdicts_pb2
from amdgpu_plugin import slices
from amdgpu_plugin.catalog import Catalog
from amdgpu_plugin.grants import Grant, Place, Share

Withdrawn = dict[tuple[str, str], str]  # the reason, by (resource, id)


def unfit(
    inventory: Inventory, verdicts: verdicts_pb2.Verdicts, holds: Iterable[Hold]
) -> dict[str, str]:
    """The GPUs that are held or unhealthy: the reason, by BDF."""
    by_gpu = {hold.bdf: f"held: {hold.reason}" for hold in holds}
    for verdict in verdicts.gpus:
        gpu = inventory.gpu(verdict.bdf)
        replaced = gpu and gpu.serial and verdict.serial and gpu.serial != verdict.serial
        if verdict.unhealthy and not replaced:
            faults = "; ".join(reason.message for reason in verdict.reasons if not reason.warning)
            by_gpu[verdict.bdf] = f"unhealthy: {faults or 'no reason given'}"
    return by_gpu


def withdrawn(catalog: Catalog, by_gpu: Mapping[str, str], grants: Sequence[Grant]) -> Withdrawn:
    taken = foreign_shares(catalog, grants)
    found: Withdrawn = {}
    if not by_gpu and not taken:
        return found
    granted = {(grant.resource, id) for grant in grants for id in grant.ids}
    vram = slices.vram_held(grants, catalog.inventory) if taken else {}
    for resource, offers in catalog.resources.items():
        for id, offer in offers.items():
            share, foreign = offer.share, taken.get(offer.share.place, ())
            user = next((grant for other, grant in foreign if other.overlaps(share)), None)
            if foreign and not user and (resource, id) not in granted:
                # Slices of two sizes can be apart in CUs and still add up to too much memory.
                total = vram.get(share.place, 0) + share.vram_limit_bytes
                if total > (offer.device.vram_bytes or 0):
                    user = foreign[0][1]
                else:
                    vram[share.place] = total
            if offer.gpu.bdf in by_gpu:
                found[resource, id] = by_gpu[offer.gpu.bdf]
            elif user:
                found[resource, id] = f"in use: {user.holder} holds it as {user.resource}"
    return found


def foreign_shares(
    catalog: Catalog, grants: Iterable[Grant]
) -> dict[Place, list[tuple[Share, Grant]]]:
    """Shares held under ids that are no longer offered; the kubelet keeps the rest apart itself."""
    found = defaultdict(list)
    for grant in grants:
        offered = catalog.resources.get(grant.resource, {})
        if (catalog.pooled and grant.booked) or all(id in offered for id in grant.ids):
            continue
        current = {offered[id].share.place for id in grant.ids if id in offered}
        for share in grant.shares:
            if share.place not in current:
                found[share.place].append((share, grant))
    return found
