"""Puts a slice's limits in place before its container starts, and keeps them there."""

import asyncio
from collections.abc import Sequence
from functools import partial

import amvgpu
from amdcore import logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.deadline import off_loop
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.model import Inventory
from amdgpu_plugin import access
from amdgpu_plugin.enforcement import dmem, hook_files, reruns
from amdgpu_plugin.grants import Grant, Share
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.settings import PluginSettings

log = logs.get(__name__)
_RECHECK, _SETTLE = 4.5, 0.5
Capped = frozenset[tuple[str, str]]  # pod UID, BDF


class Enforcer:
    def __init__(
        self, host: Host, settings: PluginSettings, ledger: Ledger, inventory: Cell[Inventory]
    ) -> None:
        self._host, self._settings, self._ledger = host, settings, ledger
        self._inventory = inventory
        self._busy = asyncio.Lock()
        self._troubled: set[str] = set()
        self.files = hook_files.HookFiles(host, settings.shared)
        self.capped: Cell[Capped] = Cell(frozenset())
        # Pod UID and container, of those that the watchdog has seen without the hook.
        self.unhooked: Cell[frozenset[tuple[str, str]]] = Cell(frozenset())

    def how(self, grant: Grant, share: Share) -> str:
        """What holds the container to the share's limit."""
        if not share.vram_limit_bytes:
            return ""
        if (grant.pod_uid, share.bdf) in self.capped.value:
            return "dmem"
        escaped = (grant.pod_uid, grant.container) in self.unhooked.value
        return "hook" if grant.hook_library and not escaped else "none"

    async def prepare(self, resource: str, ids: Sequence[str]) -> None:
        """For a container that is about to start. Raises Failure, and the kubelet tries again."""
        async with self._busy:
            wanted = (resource, tuple(sorted(ids)))
            # An init container and a later one can have the same ids, so there may be several.
            for grants in (self._ledger.recorded() or (), self._ledger.grants.value):
                if starting := [grant for grant in grants if (grant.resource, grant.ids) == wanted]:
                    break
            else:
                raise Failure(f"neither the kubelet's checkpoint nor the plugin knows {wanted[1]}")
            _refuse_mixtures(starting, grants)
            for grant in filter(hook_files.has_files, starting):
                try:
                    inventory = self._inventory.value
                    now = reruns.narrowed(grant, self._ledger.grants.value, inventory)
                    limits = access.limits(now, inventory, self._settings)
                    await off_loop(partial(self.files.write, grant, limits))
                except (OSError, ValueError, amvgpu.LibraryMissingError) as error:
                    raise Failure(f"cannot prepare the files that limit a slice: {error}") from None
            pods = {grant.pod_uid for grant in starting if grant.sliced}
            capped = await off_loop(partial(self._cap, grants, pods, starting=True))
            self.capped.set(self.capped.value | capped)

    async def run(self) -> None:
        """Restores caps after a restart, and removes the files of pods that have ended."""
        with changes(self._ledger.grants, self._ledger.certainty) as changed:
            while True:
                async with self._busy:
                    await self._tend()
                await wait_for_event(changed, _RECHECK)
                await asyncio.sleep(_SETTLE)

    async def _tend(self) -> None:
        grants = self._ledger.grants.value
        if not self.files.unused(grants) and not any(grant.sliced for grant in grants):
            self.capped.set(frozenset())
            return
        # The ledger can be a moment behind, and a cap for half of a pod would be too low.
        recorded = self._ledger.recorded()
        if recorded is not None and self._ledger.certainty.value.complete:
            for path in self.files.unused((*grants, *recorded)):
                self.files.remove(path)
        current = grants if recorded is None else recorded
        await off_loop(partial(self.files.shrink, current))
        pods = {grant.pod_uid for grant in current if grant.sliced}
        for uid in self._troubled - pods:
            log.standing(uid, None)
        self._troubled &= pods
        self.capped.set(await off_loop(partial(self._cap, current, pods, starting=False)))

    def _cap(self, grants: Sequence[Grant], pods: set[str], *, starting: bool) -> Capped:
        regions = dmem.regions(self._host) if self._settings.dmem else set()
        capped: set[tuple[str, str]] = set()
        for uid in pods if regions else ():
            own = [grant for grant in grants if grant.pod_uid == uid]
            caps = dmem.caps(own, self._inventory.value)
            if not (caps := {bdf: size for bdf, size in caps.items() if bdf in regions}):
                continue
            try:
                if cgroup := dmem.pod_cgroup(self._host, uid):
                    dmem.apply(self._host, cgroup, caps)
                    capped |= {(uid, bdf) for bdf in caps}
                    log.standing(uid, None)
                elif starting:
                    raise Failure("its cgroup is not under /sys/fs/cgroup")
            except Failure as failure:
                self._troubled.add(uid)
                log.standing(uid, f"dmem does not cap the pod with UID {uid}: {failure}")
        return frozenset(capped)


def _refuse_mixtures(starting: Sequence[Grant], grants: Sequence[Grant]) -> None:
    """Allocate sees one resource at a time, and its variables hide every other device."""
    for grant in starting:
        own = (grant.pod_uid, grant.container)
        names = sorted({g.resource for g in grants if (g.pod_uid, g.container) == own})
        if grant.sliced and grant.pod_uid and len(names) > 1:
            raise Failure(
                f"container {grant.container} asks for {' and '.join(names)}, but one with a slice "
                "can use only one GPU resource; give each a container of its own"
            )
