"""Which offers must not go to a pod, and why."""

from collections import defaultdict
from collections.abc import Iterable

from amdcore.holds import Hold
from amdcore.proto import verdicts_pb2
from amdgpu_plugin.catalog import Catalog
from amdgpu_plugin.grants import Grant, Share

Withdrawn = dict[tuple[str, str], str]  # the reason, by (resource, id)


def withdrawn(
    catalog: Catalog,
    verdicts: verdicts_pb2.Verdicts,
    holds: Iterable[Hold],
    grants: Iterable[Grant],
) -> Withdrawn:
    by_gpu = {hold.bdf: f"held: {hold.reason}" for hold in holds}
    for verdict in verdicts.gpus:
        gpu = catalog.inventory.gpu(verdict.bdf)
        replaced = gpu and gpu.serial and verdict.serial and gpu.serial != verdict.serial
        if verdict.unhealthy and not replaced:
            faults = "; ".join(reason.message for reason in verdict.reasons if not reason.warning)
            by_gpu[verdict.bdf] = f"unhealthy: {faults or 'no reason given'}"
    taken = _foreign_shares(catalog, grants)
    found: Withdrawn = {}
    if not by_gpu and not taken:
        return found
    for resource, offers in catalog.resources.items():
        for id, offer in offers.items():
            users = (
                grant
                for share, grant in taken.get(offer.gpu.bdf, ())
                if share.overlaps(offer.share)
            )
            if offer.gpu.bdf in by_gpu:
                found[resource, id] = by_gpu[offer.gpu.bdf]
            elif grant := next(users, None):
                found[resource, id] = f"in use: {grant.holder} holds it as {grant.resource}"
    return found


def _foreign_shares(
    catalog: Catalog, grants: Iterable[Grant]
) -> dict[str, list[tuple[Share, Grant]]]:
    """Shares held under ids that are no longer offered; the kubelet keeps the rest apart itself."""
    found = defaultdict(list)
    for grant in grants:
        offered = catalog.resources.get(grant.resource, {})
        for id, share in zip(grant.ids, grant.shares, strict=False):
            if id not in offered:
                found[share.bdf].append((share, grant))
    return found
