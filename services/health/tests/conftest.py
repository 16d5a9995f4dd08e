"""The monitor in the test's own process, on simulated files and a clock that the test moves."""

import asyncio
from contextlib import ExitStack

import pytest

from amdcore import holds, settings
from amdcore.host import Host
from amdcore.proto.verdicts_pb2 import AcknowledgeRequest, Verdicts
from amdgpu_health import announcements, probes
from amdgpu_health.archive import Archive
from amdgpu_health.monitor import Monitor
from amdgpu_health.servicer import HealthServicer
from amdgpu_health.settings import HealthSettings
from amdsim import verbs
from amdsim.simulation import Simulation


class Bench:
    def __init__(self, node, flags, runner):
        self.node, self.host, self.run = node, Host(node.root), runner.run
        self.settings = settings.load(HealthSettings, flags, {})
        self.now, self.events, self._announced = 1000.0, [], Verdicts()

    def restart(self):
        if hasattr(self, "monitor"):
            self.run(self.archive.save(self.monitor.verdicts))
        self.archive = Archive(self.host)
        self.monitor = Monitor(self.host, self.settings, self.archive.restored)
        self.monitor.verdicts.on_change(self._announce)
        self.look(0)

    def _announce(self):
        new = self.monitor.verdicts.value
        self.events += [event.reason for event in announcements.events(self._announced, new)]
        self._announced = new

    def do(self, action):
        verbs.perform(Simulation(self.node, None), action.split())

    def look(self, after=1, thorough=True):
        """The first GPU's reasons, after one more poll."""
        self.now += after
        self.run(self.monitor._follower.refresh())
        self.run(self.monitor.poll(thorough))
        return self.codes()

    def verdict(self, gpu=0):
        bdf = self.node.gpu(gpu).bdf
        return next(v for v in self.monitor.verdicts.value.gpus if v.bdf == bdf)

    def codes(self, gpu=0):
        return [reason.code for reason in self.verdict(gpu).reasons]

    def ack(self, gpu="0000:05:00.0"):
        servicer = HealthServicer(self.monitor, self.archive)
        return self.run(servicer.Acknowledge(AcknowledgeRequest(gpus=[gpu]), None)).outcome


@pytest.fixture
def bench(make_node, monkeypatch):
    monkeypatch.setattr(probes, "_PATIENCE", 60)
    with ExitStack() as stack:

        def make(*flags, node="mi300x-pair", before=()):
            made = Bench(make_node(node), flags, stack.enter_context(asyncio.Runner()))
            monkeypatch.setattr(holds, "now", lambda: made.now)
            for action in before:
                made.do(action)
            made.restart()
            return made

        yield make
