"""Puts the plugin's parts together, and opens an endpoint for each resource as it appears."""

from amdcore.cell import Cell
from amdcore.driver.follow import InventoryFollower
from amdcore.service import Service
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.allocator import Allocator
from amdgpu_plugin.cdi import SpecFile
from amdgpu_plugin.kubelet.endpoint import Endpoint
from amdgpu_plugin.kubelet.servicer import Servicer
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.settings import PluginSettings

_NOTHING_TO_SERVE = ("no-gpu", "other-driver")


class Plugin:
    def __init__(self, service: Service[PluginSettings]) -> None:
        self._service = service
        host, settings = service.host, service.settings
        follower = InventoryFollower(host)
        self._cdi = SpecFile(host, settings.cdi_dir, settings.cdi)
        self.ledger = Ledger(host, settings, follower.inventory)
        self.advertiser = Advertiser(host, settings, follower, self.ledger.grants)
        self.allocator = Allocator(
            self.advertiser, self.ledger, self._cdi, settings.allocation_policy
        )
        # An endpoint stays when its resource retires: only an empty list takes capacity to 0.
        self.endpoints: dict[str, Endpoint] = {}
        self.deliveries = Cell(0)  # moves whenever what a kubelet has been sent does
        self.advertiser.catalog.on_change(self._offer)
        self._offer()
        service.spawn(follower.run())
        service.spawn(self.advertiser.run())

    def keep_books(self) -> None:
        self._service.spawn(self.ledger.run(self.advertiser.holds))
        self._service.spawn(self.ledger.persist())

    def _offer(self) -> None:
        service, catalog = self._service, self.advertiser.catalog.value
        self._cdi.update(catalog.inventory.devices)
        for name in catalog.resources.keys() - self.endpoints.keys():
            servicer = Servicer(name, self.advertiser, self.allocator, self.ledger.resend)
            endpoint = Endpoint(service.host.path(service.settings.device_plugin_dir), servicer)
            self.endpoints[name] = endpoint
            servicer.sent.on_change(self._delivered)
            endpoint.trouble.on_change(self._delivered)
            service.spawn(endpoint.run())
        self._delivered()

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
        return None if catalog.resources else next(causes, None)
