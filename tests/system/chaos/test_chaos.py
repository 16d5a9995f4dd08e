"""Seeded faults against the four real services. CHAOS_FAULTS and CHAOS_SEED make a longer run."""

import os
import random
from pathlib import Path

import pytest

from amdgpu_partitioner import status
from amdgpuctl import local
from amdsim import plain_driver
from amdsim.waiting import until, until_equal
from tests.system.chaos import faults
from tests.system.chaos.world import WatchedKubelet, World

COUNT, SEED = int(os.environ.get("CHAOS_FAULTS", "26")), int(os.environ.get("CHAOS_SEED", "1"))
PROFILES = Path(__file__).parents[3] / "testdata/profiles/pair.yaml"
PODS_BETWEEN_FAULTS = 15


@pytest.mark.timeout(180 + 5 * COUNT)
def test_the_invariants_hold_and_the_node_converges(make_node, root, api, start, monkeypatch):
    node, rng = make_node("gpus: [{model: mi300x, at: [05, 27, 47], hive: a}]"), random.Random(SEED)
    rounds = (rng.sample(faults.FAULTS, len(faults.FAULTS)) for _ in range(COUNT))
    plan = [fault for shuffled in rounds for fault in shuffled][:COUNT]
    with (
        faults.small_disk(root / "var/lib/amdgpu-k8s"),
        plain_driver.answering(node),
        WatchedKubelet(root) as kubelet,
        World(node, kubelet, api, start, PROFILES, monkeypatch) as world,
    ):
        endings = []
        for step, fault in enumerate(plan):
            world.history.append(f"{step} {fault.__name__}")
            if end := fault(world, rng):
                endings.append((step + rng.randrange(3), end))
            enough = world.attempts + PODS_BETWEEN_FAULTS
            until(lambda: world.attempts > enough, "pods to come and go")  # noqa: B023
            for due, end in endings:
                if due == step:
                    end()
            assert not world.violations

        for due, end in endings:
            if due >= COUNT:
                end()
        faults.acknowledge(world)
        world.stop_pods()
        world.plugin_flags = ()
        for name in list(world.services):
            world.kill(name)
            world.revive(name)
        last = {
            "labels": {status.PROFILE_LABEL: "halves"},
            "annotations": {status.REQUEST_ANNOTATION: "last"},
        }
        api.objects.patch(api.node_key, {"metadata": last})
        until_equal(
            lambda: getattr(status.answer(api.annotations(), "halves", "last"), "state", ""),
            "success",
        )
        until_equal(kubelet.allocatable, {"amd.com/gpu": 6})
        until_equal(lambda: len(local.grants(world.host).grants.grants), 0)
        assert world.services["metricssvc"].get("/metrics")[0] == 200
        assert not world.violations
        assert world.admitted
        assert world.flips
        print(f"{COUNT} faults, {world.admitted} pods, {world.flips} flips")
