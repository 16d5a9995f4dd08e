"""Puts HAMi mode together, follows its operating mode, and cleans up when it is switched off."""

import asyncio
from contextlib import suppress

from amdcore import logs, store
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.kube_node import KubeNode
from amdcore.model import Inventory
from amdgpu_plugin import catalog
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.catalog import Catalog
from amdgpu_plugin.hami import client, entries, notation
from amdgpu_plugin.hami.registrar import Registrar, set_capacity
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.settings import HAMI_STATE, PluginSettings

log = logs.get(__name__)
_RETRY = 5.0


class Hami:
    def __init__(self, host: Host, settings: PluginSettings, node: KubeNode) -> None:
        self._settings, self._node, self._path = settings, node, host.state_dir / HAMI_STATE
        self.registrar = Registrar(node, settings.report_node_capacity)
        # The mode decides the ids. After a reboot, the kubelet fails each pod whose ids are not
        # in the first list, which cannot wait for the API server. So the annotation is stored.
        self._stored: str | None = None
        try:
            if (stored := store.read(self._path)) is not None:
                self._stored = str(stored.get("operating_mode", ""))
        except store.Damaged as damage:
            store.set_aside(self._path, damage)
        self._annotated = self._stored or ""

    def catalog(self, found: Inventory) -> Catalog:
        mode = (self._annotated or self._settings.operating_mode or "cu").strip().lower()
        known = mode in ("cu", "partition")
        log.standing("mode", None if known else f"operating mode {mode!r} is unknown; using cu")
        whole = catalog.build(found, self._settings)
        self.registrar.entries = entries.describe(whole, self._settings, mode)
        return entries.pooled(whole, self.registrar.entries)

    async def run(self, advertiser: Advertiser, ledger: Ledger) -> None:
        def follow_annotation() -> None:
            if metadata := self._node.metadata.value:
                annotated = metadata["annotations"].get(notation.OPERATING_MODE, "")[:63]
                if annotated != self._annotated:
                    self._annotated = annotated
                    advertiser.restock()
                self._store()

        await self._node.metadata.until(bool)
        await ledger.refresh()  # for the names of the pods that an event may be about
        follow_annotation()
        self._node.metadata.on_change(follow_annotation)
        await asyncio.gather(
            self.registrar.run(advertiser, ledger.grants), client.sweep(self._node)
        )

    def _store(self) -> None:
        try:
            if self._stored != self._annotated:
                store.write(self._path, {"operating_mode": self._annotated})
                self._stored = self._annotated
        except OSError as error:
            log.standing("store", f"cannot write {self._path}: {error.strerror}")


async def retire(host: Host, node: KubeNode) -> None:
    """Takes the node off HAMi's books, whose scheduler would otherwise go on sending pods."""
    while True:
        try:
            patch = {"metadata": {"annotations": {notation.REGISTER: None}}}
            await node.api.request("patch", node.path, patch)
            await set_capacity(node, {})
            break
        except Failure as failure:
            log.standing("retire", f"cannot remove this node from HAMi's scheduler: {failure}")
            await asyncio.sleep(_RETRY)
    with suppress(OSError):
        (host.state_dir / HAMI_STATE).unlink()
