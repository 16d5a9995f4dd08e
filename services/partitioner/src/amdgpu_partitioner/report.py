"""What the partitioner tells Prometheus about itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from amdgpu_partitioner import status
from amdgpu_partitioner.partitioner import Partitioner

if TYPE_CHECKING:
    from prometheus_client import Metric


def metrics(partitioner: Partitioner) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily as Total
    from prometheus_client.core import GaugeMetricFamily as Gauge

    states = Gauge(
        "amdgpu_partitioner_state", "1 for the request's state.", labels=["profile", "state"]
    )
    if current := partitioner.status.value:
        for state in (status.IN_PROGRESS, status.SUCCESS, status.FAILURE):
            states.add_metric([current.profile, state], int(current.state == state))
    outcomes = Total("amdgpu_partitioner_outcomes", "Requests that ended.", labels=["reason"])
    for reason, count in list(partitioner.reconciler.outcome.counts.items()):
        outcomes.add_metric([reason], count)
    parts = partitioner.parts
    pending = int(bool(parts.journal.record.pending_memory))
    yield from (states, outcomes)
    yield Gauge("amdgpu_partitioner_held_gpus", "GPUs kept from pods.", len(parts.leases.ids))
    yield Gauge("amdgpu_partitioner_reload_required", "1 while a memory mode is pending.", pending)
