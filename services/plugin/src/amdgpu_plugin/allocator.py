"""Answers the two questions of admission: which devices to prefer, and what to hand over."""

from collections import Counter
from collections.abc import Sequence

from amdcore import logs
from amdcore.errors import Failure
from amdgpu_plugin import access
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.catalog import Offer
from amdgpu_plugin.cdi import SpecFile
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.placement.preference import Chooser

log = logs.get(__name__)


class Refusal(Failure):
    """The pod is rejected with this message."""


class Allocator:
    def __init__(self, advertiser: Advertiser, ledger: Ledger, cdi: SpecFile, policy: str) -> None:
        self._advertiser, self._ledger, self._cdi, self._policy = advertiser, ledger, cdi, policy
        self._choosers: dict[str, Chooser] = {}
        self.outcomes: Counter[tuple[str, str]] = Counter()  # by (resource, granted or refused)
        advertiser.catalog.on_change(self._choosers.clear)

    def prefer(
        self, resource: str, available: list[str], required: list[str], size: int
    ) -> list[str]:
        catalog = self._advertiser.catalog.value
        offers = catalog.resources.get(resource, {})
        if strange := [id for id in (*required, *available) if id not in offers]:
            log.standing(resource, _unknown(resource, sorted(set(strange))))
        if resource not in self._choosers:
            self._choosers[resource] = Chooser(catalog.inventory, offers, self._policy)
        avoid = [id for name, id in self._advertiser.withdrawn.value if name == resource]
        return self._choosers[resource].choose(available, required, size, avoid)

    async def allocate(
        self, resource: str, containers: Sequence[Sequence[str]]
    ) -> list[access.Access]:
        """Raises Refusal, and then grants nothing."""
        await self._advertiser.catch_up()
        # No await from here on: a hold arrives either before the check or after the grant.
        try:
            chosen = [self._offers(resource, ids) for ids in containers]
        except Refusal as refusal:
            self.outcomes[resource, "refused"] += 1
            log.warning("refused an allocation", resource=resource, reason=refusal)
            raise
        for offers in chosen:
            ids = tuple(offer.id for offer in offers)
            self._ledger.record(Grant(resource, ids, tuple(offer.share for offer in offers)))
            self.outcomes[resource, "granted"] += 1
        with_cdi = self._cdi.ensure(self._advertiser.catalog.value.inventory.devices)
        return [access.to_devices(offers, with_cdi=with_cdi) for offers in chosen]

    def _offers(self, resource: str, ids: Sequence[str]) -> list[Offer]:
        offers = self._advertiser.catalog.value.resources.get(resource, {})
        if not ids:
            raise Refusal(f"no device of {resource} was asked for")
        if strange := [id for id in ids if id not in offers]:
            raise Refusal(_unknown(resource, strange))
        for id in ids:
            if reason := self._advertiser.withdrawn.value.get((resource, id)):
                raise Refusal(f"device {id} of {resource} is {reason}")
        return [offers[id] for id in dict.fromkeys(ids)]


def _unknown(resource: str, ids: Sequence[str]) -> str:
    named = ", ".join(id[:80] for id in ids[:8]) + (" and more" if len(ids) > 8 else "")
    return (
        f"unknown device {named}: this plugin does not offer it as {resource}. Unless the GPUs "
        f"have just changed, the likely cause is a second device plugin for {resource} on this node"
    )
