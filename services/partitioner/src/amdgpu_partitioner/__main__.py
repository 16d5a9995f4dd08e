"""The amdgpu-partitioner command."""

from functools import partial

from amdcore import kube, service
from amdgpu_partitioner import report
from amdgpu_partitioner.partitioner import Partitioner
from amdgpu_partitioner.settings import PartitionerSettings


async def start(running: service.Service[PartitionerSettings]) -> None:
    partitioner = Partitioner(running.settings, kube.for_service(running.settings))
    running.spawn(partitioner.run())
    running.collectors.append(partial(report.metrics, partitioner))
    await running.serve(partitioner.add_to, "amdgpu.node.v1.PartitionerService")
    running.not_ready.set(None)


def main() -> None:
    about = "Sets the compute and memory partition modes of AMD GPUs from a profile."
    service.run("partitioner", about, PartitionerSettings, start)


if __name__ == "__main__":
    main()
