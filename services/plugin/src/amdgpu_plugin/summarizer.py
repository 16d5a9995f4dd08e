"""Keeps the node's summary annotation: soon after a change, and seldom when changes never stop."""

import asyncio
import time
from collections.abc import Mapping

from amdcore import streams, summary, usage
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.host import Host
from amdcore.kube_node import KubeNode
from amdcore.model import Inventory
from amdcore.proto import grants_pb2, verdicts_pb2
from amdcore.summary import GpuSummary, ResourceSummary, Summary
from amdgpu_plugin import report
from amdgpu_plugin.plugin import Plugin

_SETTLE, _PERIOD, _BURST = 1.0, 15.0, 4
_PROBLEM_LIMIT = 3


def describe(
    inventory: Inventory, state: grants_pb2.WatchGrantsResponse, verdicts: verdicts_pb2.Verdicts
) -> Summary:
    judged = {verdict.bdf: verdict for verdict in verdicts.gpus}
    held = {o.bdf for r in state.resources for o in r.offers if o.withdrawn.startswith("held")}
    gpus = []
    for bdf in sorted({gpu.bdf for gpu in inventory.gpus} | judged.keys()):
        gpu, verdict = inventory.gpu(bdf), judged.get(bdf)
        # Codes, since a message may hold a reading that changes with every poll.
        codes = ", ".join(reason.code for reason in verdict.reasons) if verdict else ""
        gpus.append(
            GpuSummary(
                bdf,
                gpu.name[: summary.TEXT_LIMIT] if gpu else None,
                usage.mode(gpu) if gpu else None,
                usage.health(verdict) if verdict else None,
                codes[: summary.TEXT_LIMIT] or None,
                bdf in held,
            )
        )
    resources = (
        ResourceSummary(
            resource.name,
            len(resource.offers),
            sum(not offer.withdrawn for offer in resource.offers),
            *(usage.used_and_free(state, resource) if state.complete else (None, None)),
        )
        for resource in state.resources
        if resource.offers
    )
    problems = [p.message[: summary.TEXT_LIMIT] for p in inventory.problems if p.code != "no-gpu"]
    return Summary(
        tuple(gpus), tuple(resources), tuple(problems[:_PROBLEM_LIMIT]), inventory.driver_version
    )


class Pace:
    """A few writes at once, and then one a period."""

    def __init__(self) -> None:
        self._paid_until = 0.0

    def pause(self, now: float) -> float:
        return max(self._paid_until - (_BURST - 1) * _PERIOD - now, _SETTLE)

    def spend(self, now: float) -> None:
        self._paid_until = max(self._paid_until, now) + _PERIOD


async def run(host: Host, plugin: Plugin, node: KubeNode) -> None:
    """Someone must run `node.follow`."""
    verdicts, pace = streams.verdicts(host), Pace()
    advertiser, ledger = plugin.advertiser, plugin.ledger
    cells = (advertiser.catalog, advertiser.withdrawn, ledger.grants, ledger.certainty)

    def annotations() -> Mapping[str, str]:
        found = describe(
            plugin.inventory.value, report.state(plugin), verdicts.state.value.verdicts
        )
        news = found.gpus or found.resources or found.problems
        return {summary.ANNOTATION: summary.encode(found)} if news else {}

    with changes(*cells, plugin.inventory, verdicts.state) as changed:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(verdicts.run())
            await asyncio.sleep(_SETTLE)
            wanted = Cell(annotations())
            pace.spend(time.monotonic())
            tasks.create_task(node.keep("annotations", wanted, summary.ANNOTATION.__eq__))
            while await wait_for_event(changed, None):
                await asyncio.sleep(pace.pause(time.monotonic()))
                changed.clear()
                if (current := annotations()) != wanted.value:
                    pace.spend(time.monotonic())
                    wanted.set(current)
