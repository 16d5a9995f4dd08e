"""How quickly a repartition ends, and how quickly it follows the exit of a GPU's last holder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amdgpu_partitioner import status
from amdsim.apiserver import ApiServer
from amdsim.launch import Running
from amdsim.partitioning import Driver
from amdsim.simulation import Simulation
from benchmarks.measure import Row, ms, percentile, simulated, spin

_ROUNDS = 5
_GPU = "amd.com/gpu"


@contextmanager
def _node(source: str, gpus: int) -> Iterator[tuple[Simulation, ApiServer]]:
    with (
        simulated(source) as sim,
        ApiServer(sim.node.root) as api,
        Running("plugin", sim.node.root, *api.flags),
        Running("partitioner", sim.node.root, *api.flags),
    ):
        spin(lambda: sim.kubelet.allocatable() == {_GPU: gpus})
        _ask(api, "default")
        yield sim, api


def _says(api: ApiServer, profile: str, state: str, words: str = "") -> bool:
    found = status.answer(api.annotations(), profile, "")
    return found is not None and found.state == state and words in found.message


def _ask(api: ApiServer, profile: str) -> None:
    api.label({status.PROFILE_LABEL: profile})
    spin(lambda: _says(api, profile, status.SUCCESS))


def _split_all() -> tuple[list[float], list[float]]:
    advertised, succeeded = [], []
    with _node("mi300x", 8) as (sim, api):
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            api.label({status.PROFILE_LABEL: "cpx_nps1_all"})
            spin(lambda: sim.kubelet.allocatable() == {_GPU: 64})
            advertised.append(time.perf_counter() - began)
            spin(lambda: _says(api, "cpx_nps1_all", status.SUCCESS))
            succeeded.append(time.perf_counter() - began)
            _ask(api, "default")
    return advertised, succeeded


def _after_holder() -> list[float]:
    samples = []
    with _node("mi300x-pair", 2) as (sim, api):
        gpu, writes = sim.node.gpu(0), sim.node.machine.part(Driver).writes
        for _ in range(_ROUNDS):
            pid = sim.node.start_process({(gpu.bdf, 0): 1 << 30})
            api.label({status.PROFILE_LABEL: "cpx_nps1_all"})
            spin(lambda: _says(api, "cpx_nps1_all", status.IN_PROGRESS, "process"))
            spin(lambda: sim.kubelet.allocatable() == {_GPU: 8})
            writes.clear()
            began = time.perf_counter()
            sim.node.end_process(pid)
            spin(lambda: (gpu.bdf, "CPX", 0) in writes)
            samples.append(time.perf_counter() - began)
            _ask(api, "cpx_nps1_all")
            _ask(api, "default")
    return samples


def run(peer: Path | None) -> list[Row]:
    def spread(samples: list[float]) -> str:
        return f"median {ms(percentile(samples, 50))}, worst {ms(max(samples))}"

    advertised, succeeded = _split_all()
    return [
        ("label to 64 advertised devices, 8 idle GPUs", spread(advertised), "<= 2 s"),
        ("label to `success`", spread(succeeded), ""),
        ("last holder's exit to the write", spread(_after_holder()), "<= 1 s"),
    ]
