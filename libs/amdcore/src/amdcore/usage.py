"""What the verdicts and the plugin's state amount to, in the words that people are shown."""

from amdcore import summary
from amdcore.model import Gpu
from amdcore.proto import grants_pb2, verdicts_pb2


def health(verdict: verdicts_pb2.Verdict) -> str:
    if not verdict.unhealthy:
        return summary.WARNING if verdict.reasons else summary.HEALTHY
    faults = {reason.code for reason in verdict.reasons if not reason.warning}
    if "missing" in faults:
        return summary.MISSING
    return summary.CORDONED if faults == {"cordoned"} else summary.UNHEALTHY


def mode(gpu: Gpu) -> str | None:
    """Empty for a GPU that has no modes."""
    modes = "/".join(filter(None, (gpu.compute_mode, gpu.memory_mode)))
    return modes or (None if gpu.mode_unreadable else "")


def used_and_free(
    plugin: grants_pb2.WatchGrantsResponse, resource: grants_pb2.Resource, bdf: str | None = None
) -> tuple[int, int]:
    """In the resource's ids, on one GPU or on all."""
    grants = [grant for grant in plugin.grants.grants if grant.resource == resource.name]
    held = {id for grant in grants if not grant.booked for id in grant.ids}
    # HAMi's scheduler chooses the device, whichever id the kubelet happened to take.
    booked = [share.bdf for grant in grants if grant.booked for share in grant.shares]
    used = free = 0
    for gpu in {offer.bdf for offer in resource.offers} if bdf is None else (bdf,):
        offers = [offer for offer in resource.offers if offer.bdf == gpu]
        open_ids = sum(not offer.withdrawn and offer.id not in held for offer in offers)
        used += sum(offer.id in held for offer in offers) + booked.count(gpu)
        free += max(open_ids - booked.count(gpu), 0)
    return used, free
