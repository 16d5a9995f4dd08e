"""Joins every signal into the verdicts. A change is judged and published with no await between."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial

from amdcore import exporter, holds, streams, tracing
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.driver import processes
from amdcore.driver.follow import InventoryFollower
from amdcore.host import Host
from amdcore.model import Gpu
from amdcore.proto.verdicts_pb2 import Verdicts
from amdgpu_health import findings, record, roster, rules, second_opinion, strays, verdicts
from amdgpu_health.findings import Finding, Findings
from amdgpu_health.probe import Reading
from amdgpu_health.probes import Probes
from amdgpu_health.record import Record
from amdgpu_health.settings import HealthSettings, exporter_thresholds


class Monitor:
    def __init__(self, host: Host, settings: HealthSettings, restored: Verdicts) -> None:
        self._host, self._settings = host, settings
        self._boot_id, self._started = host.boot_id(), holds.now()
        self._follower, self._probes = InventoryFollower(host), Probes(host)
        self._holds, self._grants = streams.holds(host), streams.grants(host)
        self._polling = asyncio.Lock()
        self._readings: dict[str, tuple[Gpu, Reading]] = {}
        self._strays: dict[str, Finding | None] = {}
        self._opinions: dict[str, Finding | None] = {}
        self._held: set[str] = set()
        self._published: list[Record] | None = None
        self.config = exporter.ConfigFile(settings.exporter_config, exporter_thresholds)
        self._policy = settings.policy(self.config.config.value)
        self.exporter = second_opinion.SecondOpinion(host.path(settings.exporter_socket))
        self.inventory = self._follower.inventory
        self.injected: dict[str, dict[str, int]] = {}  # by GPU and block
        self.records = roster.matched(
            verdicts.decode(restored), self.inventory.value, self._boot_id
        )
        self.verdicts = Cell(restored)
        for cell in (self.inventory, self.exporter.states, self.config.config):
            cell.on_change(self._reconsider)

    async def run(self) -> None:
        await asyncio.gather(
            *(part.run() for part in (self._follower, self._holds, self._grants, self.config)),
            self.exporter.run(self._settings.health_ras_interval),
            self._keep_polling(),
        )

    async def _keep_polling(self) -> None:
        interval, last_thorough = self._settings.health_interval, time.monotonic()
        while True:
            await asyncio.sleep(interval)
            waited = time.monotonic() - last_thorough + interval / 2
            if thorough := waited >= self._settings.health_ras_interval:
                last_thorough = time.monotonic()
            await self.poll(thorough)

    async def poll(self, thorough: bool, urgent: Collection[str] = ()) -> None:
        async with self._polling:
            suspects = {r.bdf for r in self.records if r.episodes or r.bdf in urgent}
            self._readings = await self._probes.read(self.inventory.value.gpus, thorough, suspects)
            if thorough:
                self._strays = await self._find_strays()
            ended = self._held - self._holds_in_force()
            # A held GPU stays muted until the inventory shows what became of it.
            if ended or any(reading.drm_gone for _, reading in self._readings.values()):
                await self._follower.refresh(force=True)
                self._held -= ended
            self.judge()

    def amend(self, bdfs: Collection[str], change: Callable[[Record], Record]) -> None:
        self.records = [change(r) if r.bdf in bdfs and not r.departed else r for r in self.records]
        self._reconsider()

    def judge(self) -> None:
        self._held |= self._holds_in_force()
        now, wall = holds.now(), time.time()
        self.records = [r if r.departed else self._judged(r, now, wall) for r in self.records]
        if self.records != self._published:
            self._published = self.records
            with tracing.span("publish verdicts"):
                self.verdicts.set(verdicts.encode(self.records, self._policy))

    def _reconsider(self) -> None:
        inventory = self.inventory.value
        self._policy = self._settings.policy(self.config.config.value)
        self._opinions = second_opinion.by_gpu(self.exporter.states.value, inventory)
        self.records = roster.matched(self.records, inventory, self._boot_id)
        self.judge()

    def _judged(self, known: Record, now: float, wall: float) -> Record:
        bdf, inventory, policy = known.bdf, self.inventory.value, self._policy
        found: Findings = findings.presence(inventory, bdf)
        read_from, reading = self._readings.get(bdf, (None, Reading()))
        gpu = inventory.gpu(bdf)
        troubled = known.faults or known.episodes  # otherwise good news changes nothing
        if gpu is None:
            self._readings.pop(bdf, None)  # it says nothing of the GPU that comes back
        elif read_from and read_from.serial == gpu.serial:
            known = record.counted(known, reading.counters)
            if troubled or any(reading.counters.values()):
                found |= findings.of_counters(reading.counters, known.baselines, policy)
            found |= findings.of_sensors(reading, policy)
        if troubled or bdf in self.injected:
            found |= findings.of_injection(self.injected.get(bdf, {}), policy)
        for code, source in (("foreign-vram", self._strays), ("exporter", self._opinions)):
            if bdf in source:
                found[code] = source[bdf]
        grace = self._settings.health_boot_grace
        if bdf in self._held or (known.boot_id != self._boot_id and now - self._started < grace):
            found = {c: f for c, f in found.items() if not (f and c in (rules.MISSING, "reset"))}
        return record.judged(known, found, policy, now, wall)

    def _holds_in_force(self) -> set[str]:
        stated, inventory = self._holds.state.value.holds, self.inventory.value
        found = holds.in_force(stated, inventory, self._boot_id, self._started, holds.now())
        return {hold.bdf for hold in found}

    async def _find_strays(self) -> dict[str, Finding | None]:
        host, inventory, state = self._host, self.inventory.value, self._grants.state.value
        owned = {pid for grant in state.grants.grants for pid in grant.pids}
        if self._policy.action("foreign-vram") == rules.OFF or owned >= set(processes.pids(host)):
            return dict.fromkeys(gpu.bdf for gpu in inventory.gpus)
        if not (self._grants.live.value and state.complete):
            return {}
        running = await off_loop(partial(processes.read_processes, host))
        threshold = self._policy.threshold("foreign-vram")
        name = partial(strays.process_name, host)
        return strays.find(inventory, state.grants, running, threshold, name)
