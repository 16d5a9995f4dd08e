"""Puts the plugin's parts together, and opens an endpoint for each resource as it appears."""

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from amdcore.cell import Cell
from amdcore.driver.follow import InventoryFollower
from amdcore.errors import BadInput
from amdcore.kube_node import KubeNode
from amdcore.service import Service
from amdgpu_plugin import catalog
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.cdi import SpecFile
from amdgpu_plugin.kubelet.endpoint import Endpoint
from amdgpu_plugin.kubelet.servicer import Servicer
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.settings import PluginSettings

if TYPE_CHECKING:
    from amdgpu_plugin.allocator import Allocator
    from amdgpu_plugin.enforcement.enforcer import Enforcer
    from amdgpu_plugin.hami.mode import Hami

_NOTHING_TO_SERVE = ("no-gpu", "other-driver")


class Plugin:
    def __init__(self, service: Service[PluginSettings], node: KubeNode | None) -> None:
        self._service = service
        host, settings = service.host, service.settings
        follower = InventoryFollower(host)
        cdi_dir = Path(settings.cdi_spec_dir or settings.cdi_dir)
        self._cdi = SpecFile(host, cdi_dir, settings.cdi or bool(settings.cdi_spec_dir))
        self.ledger = Ledger(host, settings, follower.inventory)
        service.cleanup.push_async_callback(self.ledger.lister.close)
        self.inventory = follower.inventory  # with the excluded GPUs
        self.hami: Hami | None = None
        if settings.hami and node:
            from amdgpu_plugin.hami import mode

            self.hami = mode.Hami(host, settings, node)
        build = self.hami.catalog if self.hami else partial(catalog.build, settings=settings)
        self.advertiser = Advertiser(host, build, follower, self.ledger.grants)
        if (first := self.advertiser.catalog.value).refusals and not first.resources:
            raise BadInput(first.refusals[0])
        # An endpoint stays when its resource retires: only an empty list takes capacity to 0.
        self.endpoints: dict[str, Endpoint] = {}
        self.deliveries = Cell(0)  # moves whenever what a kubelet has been sent does
        self.advertiser.catalog.on_change(self._offer)
        self._offer()
        service.spawn(follower.run())
        service.spawn(self.advertiser.run())

    # These two are made on first use, so that the first device list does not wait for imports.
    @cached_property
    def enforcer(self) -> "Enforcer":
        from amdgpu_plugin.enforcement.enforcer import Enforcer

        return Enforcer(self._service.host, self._service.settings, self.ledger, self.inventory)

    @cached_property
    def allocator(self) -> "Allocator":
        from amdgpu_plugin.allocator import Allocator

        settings = self._service.settings
        parts = (settings, self.advertiser, self.ledger, self._cdi, self.enforcer.files)
        if self.hami:
            from amdgpu_plugin.hami.allocator import HamiAllocator

            return HamiAllocator(*parts, self.hami.registrar)
        return Allocator(*parts)

    def keep_books(self) -> None:
        self._service.spawn(self.ledger.run(self.advertiser.holds))
        self._service.spawn(self.ledger.persist())
        self._service.spawn(self.enforcer.run())

    def _offer(self) -> None:
        service, catalog = self._service, self.advertiser.catalog.value
        self._cdi.update(self.inventory.value.devices)
        # Slices from earlier settings keep an endpoint, or their containers could not restart.
        sliced = {grant.resource for grant in self.ledger.grants.value if grant.sliced}
        for name in (catalog.resources.keys() | sliced) - self.endpoints.keys():
            offers = catalog.resources.get(name, {}).values()
            limited = catalog.pooled or any(offer.share.vram_limit_bytes for offer in offers)
            renamed = any(rule.resource == name for rule in service.settings.rules)
            prepare = self.enforcer.prepare if limited or renamed or name in sliced else None
            servicer = Servicer(
                name, self.advertiser, lambda: self.allocator, self.ledger.resend, prepare
            )
            endpoint = Endpoint(service.host.path(service.settings.device_plugin_dir), servicer)
            self.endpoints[name] = endpoint
            servicer.sent.on_change(self._delivered)
            endpoint.trouble.on_change(self._delivered)
            service.spawn(self._serve(endpoint))
        self._delivered()

    async def _serve(self, endpoint: Endpoint) -> None:
        await self.advertiser.informed.wait()
        await endpoint.run()

    def _delivered(self) -> None:
        self.deliveries.set(self.deliveries.value + 1)
        self._service.not_ready.set(self._why_not_ready())

    def _why_not_ready(self) -> str | None:
        catalog = self.advertiser.catalog.value
        for name in catalog.resources:
            endpoint = self.endpoints[name]
            if endpoint.trouble.value or endpoint.servicer.sent.value is None:
                return endpoint.trouble.value or f"the kubelet is not listening to {name}"
        causes = (p.message for p in catalog.inventory.problems if p.code not in _NOTHING_TO_SERVE)
        return None if catalog.resources else next(iter((*catalog.refusals, *causes)), None)
