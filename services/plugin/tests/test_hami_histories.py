"""HAMi mode under random arrivals, exits and restarts."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from amdcore import streams
from amdcore.host import Host
from amdsim.kubelet import Rejected
from amdsim.waiting import until
from services.plugin.tests.hami_scene import NODE, ROCR, Scene


@pytest.fixture
def scene(make_node, kubelet, api, start, kill):
    return Scene(make_node(NODE), kubelet, api, start, kill)


def cus_of(container):
    """By the device's letter."""
    letters = {uuid: letter for letter, uuid in ROCR.items()}
    devices = container.env["ROCR_VISIBLE_DEVICES"].split(",")
    found = {}
    for device, part in zip(devices, container.env["HSA_CU_MASK"].split(";"), strict=True):
        ranges = [list(map(int, item.split("-"))) for item in part.partition(":")[2].split(",")]
        found[letters[device]] = {n for ends in ranges for n in range(ends[0], ends[-1] + 1)}
    return found


def test_no_history_gives_an_overlap_an_unsafe_mask_or_a_leaked_lock(scene, root):
    flags = ("--mode=hami", "-split_count=32", "-exclude_gpus=c5:00.0")
    scene.start(*flags)
    wishes = st.dictionaries(
        st.sampled_from("AAR"), st.sampled_from([1, 3, 9, 25, 31, 64, 153]), min_size=1
    )
    kinds = st.lists(st.sampled_from(["init", "sidecar", "app"]), max_size=2)
    counts = {"admitted": 0, "restarts": 0}

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            scene.clear()

        @rule(data=st.data(), kinds=kinds)
        def arrive(self, data, kinds):
            kinds = [*sorted(kinds, key="app".__eq__), "app"]
            slots = [data.draw(wishes) for _ in kinds]
            text = "".join("".join(f"{k},64,{n}:" for k, n in s.items()) + ";" for s in slots)
            self.attempt(text, kinds, "no room")

        @rule(allocation=st.sampled_from([None, "A,64,8:;A,x,8:;", "R,0,0:;"]))
        def arrive_oddly(self, allocation):
            self.attempt(allocation, (), "no room|malformed|are free")

        def attempt(self, allocation, kinds, excuses):
            refusal = None
            try:
                scene.run(allocation, *kinds)
                counts["admitted"] += 1
            except Rejected as error:
                refusal = str(error)
            assert not refusal or any(excuse in refusal for excuse in excuses.split("|"))

        @precondition(lambda _: scene.kubelet.pods)
        @rule(which=st.integers(0, 99))
        def leave(self, which):
            pods = list(scene.kubelet.pods.values())
            scene.end(pods[which % len(pods)])

        @precondition(lambda _: len(scene.kubelet.pods) > 1)
        @rule(what=st.sampled_from(["kubelet"] * 4 + ["plugin", "plugin and its state"]))
        def restart(self, what):
            if what == "kubelet":
                scene.kubelet.restart()
                until(scene.kubelet.allocatable)
            elif counts["restarts"] < 8:  # each costs a second of CPU
                counts["restarts"] += 1
                scene.plugin.kill()
                if "state" in what:
                    streams.grants_file(Host(root)).unlink(missing_ok=True)
                scene.start(*flags)

        @invariant()
        def masks_are_safe_and_apart_and_the_lock_is_free(self):
            assert scene.lock() is None
            taken = set()
            for pod in scene.kubelet.pods.values():
                lasting, passing = set(), set()
                for container in pod.containers:
                    found = cus_of(container)
                    assert len({n % 8 for n in found.get("A", range(8))}) == 8
                    assert all(n ^ 1 in found["R"] for n in found.get("R", ()))
                    own = {(device, n) for device, cus in found.items() for n in cus}
                    assert not own & (taken | lasting)
                    (passing if container.kind == "init" else lasting).update(own)
                taken |= lasting | passing

    run_state_machine_as_test(History, settings=settings(max_examples=12, stateful_step_count=25))
    assert counts["admitted"] > 20
    assert counts["restarts"]
