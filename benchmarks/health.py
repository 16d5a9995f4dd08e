"""How soon a fault reaches the kubelet."""

import random
import time
from functools import partial
from pathlib import Path

from amdcore import deadline
from amdcore.host import Host
from amdgpuctl import health_client
from amdsim.files import ras
from amdsim.launch import Running
from amdsim.simulation import Simulation
from benchmarks.measure import Row, ms, percentile, simulated, spin

_GPU, _ROUNDS = "amd.com/gpu", 30


def split(sim: Simulation) -> None:
    """Makes 64 partitions of the node `mi300x`."""
    with sim.node.changing():
        for index in range(8):
            sim.node.set_mode(index, "CPX")


def run(peer: Path | None) -> list[Row]:
    with simulated("mi300x") as sim:
        split(sim)
        with Running("plugin", sim.node.root), Running("health", sim.node.root) as health:
            health.logged("judging")
            _reach(sim, 64)
            rows = [_verdicts(sim), _ecc(sim)]
    with (
        simulated("mi300x") as sim,
        Running("plugin", sim.node.root),
        Running("health", sim.node.root, "--health-recovery=0") as health,
    ):
        health.logged("judging")
        _reach(sim, 8)
        return [*rows, _vanishing(sim)]


def _reach(sim: Simulation, count: int) -> None:
    spin(lambda: sim.kubelet.allocatable() == {_GPU: count})


def _verdicts(sim: Simulation) -> Row:
    """From before the request for a cordon, so the time to connect is counted too."""
    host, samples = Host(sim.node.root), []
    for cordoned in [True, False] * _ROUNDS:
        began = time.perf_counter()
        # The answer waits for the disk, which the verdict does not.
        answer = deadline.start(partial(health_client.cordon, host, ["0"], cordoned))
        _reach(sim, 56 if cordoned else 64)
        samples.append(time.perf_counter() - began)
        answer.result()
    measured = f"p50 {ms(percentile(samples, 50))}, worst {ms(max(samples))}"
    return "a changed verdict reaches the kubelet", measured, "<= 50 ms"


def _ecc(sim: Simulation) -> Row:
    with sim.node.changing() as machine:
        ras.errors(machine, sim.node.gpu(0)).ecc["umc", "ue"] += 1
    began = time.perf_counter()
    _reach(sim, 56)
    return "one ECC error reaches the kubelet", ms(time.perf_counter() - began), "5 s poll"


def _vanishing(sim: Simulation) -> Row:
    host, samples, phases = Host(sim.node.root), [], random.Random(0)
    for _ in range(8):
        time.sleep(phases.random())  # anywhere between two polls
        began = time.perf_counter()
        sim.node.unplug(0)
        _reach(sim, 7)
        spin(lambda: health_client.state(host)[0].verdicts.gpus[0].unhealthy)
        samples.append(time.perf_counter() - began)
        sim.node.plug(0)
        _reach(sim, 8)
    return "a vanished GPU is judged and withdrawn", f"worst {ms(max(samples))}", "<= 1500 ms"
