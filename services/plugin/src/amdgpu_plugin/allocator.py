"""Answers the two questions of admission: which devices to prefer, and what to hand over."""

from collections import Counter
from collections.abc import Collection, Sequence

from amdcore import logs
from amdcore.errors import Failure
from amdgpu_plugin import access
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.catalog import Offer
from amdgpu_plugin.cdi import SpecFile
from amdgpu_plugin.enforcement.hook_files import HookFiles
from amdgpu_plugin.grants import Grant, add_up
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.placement.preference import Chooser
from amdgpu_plugin.settings import PluginSettings

log = logs.get(__name__)


class Refusal(Failure):
    """The pod is rejected with this message."""


class Allocator:
    """For the stock scheduler, under which the kubelet's ids say what a container gets."""

    def __init__(
        self,
        settings: PluginSettings,
        advertiser: Advertiser,
        ledger: Ledger,
        cdi: SpecFile,
        hook: HookFiles,
    ) -> None:
        self._settings, self._advertiser, self._ledger = settings, advertiser, ledger
        self._cdi, self._hook = cdi, hook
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
            policy = self._settings.allocation_policy
            self._choosers[resource] = Chooser(catalog.inventory, offers, policy)
        avoid = self._avoid(resource, available)
        return self._choosers[resource].choose(available, required, size, avoid)

    def _avoid(self, resource: str, available: Sequence[str]) -> Collection[str]:
        return [id for name, id in self._advertiser.withdrawn.value if name == resource]

    async def allocate(
        self, resource: str, containers: Sequence[Sequence[str]]
    ) -> list[access.Access]:
        """Raises Refusal, and then grants nothing."""
        try:
            if not all(containers):
                raise Refusal(f"no device of {resource} was asked for")
            granted = await self._allocate(resource, [sorted(set(ids)) for ids in containers])
        except Refusal as refusal:
            self.outcomes[resource, "refused"] += 1
            log.warning("refused an allocation", resource=resource, reason=refusal)
            raise
        self.outcomes[resource, "granted"] += len(granted)
        return granted

    async def _allocate(self, resource: str, containers: list[list[str]]) -> list[access.Access]:
        await self._advertiser.catch_up()
        # No await from here on: a hold arrives either before the check or after the grant.
        return self._hand_over(
            [
                Grant(resource, tuple(ids), add_up(o.share for o in self._offers(resource, ids)))
                for ids in containers
            ]
        )

    def _hand_over(self, grants: Sequence[Grant]) -> list[access.Access]:
        inventory = self._advertiser.catalog.value.inventory
        grants = [self._hook.assign(grant) for grant in grants]
        with_cdi = self._cdi.ensure()
        try:
            answers = [access.to(g, inventory, self._settings, with_cdi=with_cdi) for g in grants]
        except ValueError as error:
            raise Refusal(str(error)) from None
        for grant in grants:
            self._ledger.record(grant)
        return answers

    def _offers(self, resource: str, ids: Sequence[str]) -> list[Offer]:
        offers = self._advertiser.catalog.value.resources.get(resource, {})
        if strange := [id for id in ids if id not in offers]:
            raise Refusal(_unknown(resource, strange))
        for id in ids:
            if reason := self._advertiser.withdrawn.value.get((resource, id)):
                raise Refusal(f"device {id} of {resource} is {reason}")
        return [offers[id] for id in ids]


def _unknown(resource: str, ids: Sequence[str]) -> str:
    named = ", ".join(id[:80] for id in ids[:8]) + (" and more" if len(ids) > 8 else "")
    return (
        f"unknown device {named}: this plugin does not offer it as {resource}. Unless the GPUs "
        f"have just changed, the likely cause is a second device plugin for {resource} on this node"
    )
