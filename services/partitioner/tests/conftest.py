"""The real partitioner on a thread of the test, with a clock that the test can move."""

import asyncio
import json
import shlex
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from amdcore import settings
from amdcore.kube import Api
from amdgpu_partitioner import status
from amdgpu_partitioner.partitioner import embedded
from amdgpu_partitioner.settings import PartitionerSettings
from amdsim import control, fuse_driver, plain_driver
from amdsim.partitioning import Driver
from amdsim.simulation import Simulation
from amdsim.waiting import until

PROFILES = Path(__file__).parents[3] / "testdata/profiles"


class Bench:
    def __init__(self, node, api, stack):
        self.node, self.api, self.stack = node, api, stack
        self.writes = node.machine.part(Driver).writes
        self.skew, self.reads, self.asked = 0.0, 0, 0
        self.partitioner = self._thread = None
        stack.callback(self.stop)

    def clock(self):
        self.reads += 1
        return time.monotonic() + self.skew

    def start(self, *flags, profiles=PROFILES / "pair.yaml", env=None):
        given = [f"--host-root={self.node.root}", f"--profiles={profiles}", *self.api.flags, *flags]
        chosen = settings.load(PartitionerSettings, given, env or {})

        async def main():
            async with embedded(chosen, Api(self.api.kubeconfig), self.clock) as partitioner:
                self._end = (asyncio.get_running_loop(), asyncio.current_task().cancel)
                self.partitioner = partitioner
                with suppress(asyncio.CancelledError):
                    await partitioner.run()

        self._thread = threading.Thread(target=asyncio.run, args=(main(),))
        self._thread.start()
        until(lambda: self.partitioner, "the partitioner")
        return self

    def stop(self):
        if self.partitioner:
            assert self._thread.is_alive(), "the partitioner crashed"
            self._end[0].call_soon_threadsafe(self._end[1])
            self._thread.join()
            self.partitioner = None

    def ask(self, profile):
        self.asked += 1
        metadata = {
            "labels": {status.PROFILE_LABEL: profile},
            "annotations": {status.REQUEST_ANNOTATION: str(self.asked)},
        }
        self.api.objects.patch(self.api.node_key, {"metadata": metadata})

    def reaches(self, state, words=""):
        def found():
            shown = status.read(self.api.annotations())
            current = shown and shown.request == str(self.asked or "")
            return shown if current and shown.state == state and words in shown.message else None

        try:
            return until(found, timeout=40)
        except TimeoutError:
            pytest.fail(f"never {state} with {words!r}: {self.api.annotations()}")

    def works_on(self):
        """Returns after the partitioner has taken at least one more whole step."""
        reads = self.reads
        until(lambda: self.reads > reads + 12, "the partitioner to go on working")

    def occupy(self, index):
        return self.node.start_process({(self.node.gpu(index).bdf, 0): 0})

    def modes(self):
        return [f"{gpu.compute}/{gpu.memory}" for gpu in self.node.machine.gpus]

    def held(self):
        bdfs = [gpu.bdf for gpu in self.node.machine.gpus]
        return [bdfs.index(hold.bdf) for hold in self.partitioner.parts.leases.stated.value.holds]

    def events(self, reason):
        return [json.loads(event["message"]) for event in self.api.events(reason)]

    def reload_flag(self):
        self.stack.enter_context(control.serving(Simulation(self.node, None)))
        words = [sys.executable, "-m", "amdgpuctl", f"--host-root={self.node.root}"]
        return f"--partition-reload-command={shlex.join(words)} sim do reload-driver"


@pytest.fixture
def bench(make_node, api):
    """Makes the node and its driver; `.start()` then starts the partitioner."""
    with ExitStack() as stack:

        def make(source="mi300x-pair", *, fuse=False, kernel=None):
            if fuse and (obstacle := fuse_driver.obstacle()):
                pytest.skip(f"real errnos were not tested: {obstacle}")
            node = make_node(source)
            with node.changing() as machine:
                machine.kernel = kernel or machine.kernel
            stack.enter_context((fuse_driver if fuse else plain_driver).answering(node))
            return Bench(node, api, stack)

        yield make
