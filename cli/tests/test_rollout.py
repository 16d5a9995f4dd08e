"""A rollout's decisions, and the command against partitioners that answer from a script."""

import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdcore.proto.holds_pb2 import PartitionStatus
from amdgpu_partitioner import status
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.rollout import pacing, runner
from amdgpuctl.rollout.pacing import Limits, Standing
from amdsim.apiserver.objects import Refused

ENDED = (pacing.DONE, pacing.FAILED)


@given(
    st.lists(st.booleans(), min_size=1, max_size=30),
    st.builds(Limits, st.integers(0, 3), st.sampled_from(["1", "3", "25%"]), st.integers(0, 3)),
    st.randoms(use_true_random=False),
)
def test_limits_hold_in_any_order_of_answers(succeeds, limits, random):
    states = [pacing.WAITING] * len(succeeds)
    while True:
        nodes = [Standing(str(n), s, "", s == pacing.WORKING) for n, s in enumerate(states)]
        decision = pacing.decide(nodes, limits)
        if decision.finished:
            break
        failed, on_trial = states.count(pacing.FAILED), states.count(pacing.DONE) < limits.canary
        assert not decision.ask or failed <= (0 if on_trial else limits.max_failures)
        for name in decision.ask:
            states[int(name)] = pacing.WORKING
        working = [n for n, state in enumerate(states) if state == pacing.WORKING]
        assert 0 < len(working) <= limits.at_once(len(states))
        assert not on_trial or len(states) - states.count(pacing.WAITING) <= limits.canary
        states[chosen] = ENDED[not succeeds[chosen := random.choice(working)]]
    assert pacing.WORKING not in states
    assert bool(decision.stop) or pacing.WAITING not in states
    assert not all(succeeds) or set(states) == {pacing.DONE}


class Partitioners:
    """They answer each new request once, from the API server's own stream of changes."""

    def __init__(self, api):
        self.api, self.asked, self.failing, self.silent = api, [], set(), set()
        self.ended = threading.Event()

    def run(self):
        seen = set()
        while not self.ended.wait(0.005):
            for node in map(Node, self.api.objects.list("nodes")):
                if node.profile and node.request and node.request not in seen:
                    seen.add(node.request)
                    self.asked.append((node.name, node.profile))
                    if node.name not in self.silent:
                        self.answer(node, "failure" if node.name in self.failing else "success")

    def answer(self, node, state):
        stated = PartitionStatus(
            source="label", profile=node.profile, request=node.request, state=state
        )
        patch = {
            "labels": {status.STATE_LABEL: state, "mode": node.profile},
            "annotations": {status.STATUS_ANNOTATION: status.annotation(stated)},
        }
        with suppress(Refused):
            self.api.objects.patch(("nodes", "", node.name), {"metadata": patch})

    def taken(self):
        asked, self.asked = self.asked, []
        return " ".join(f"{name}={profile}" for name, profile in asked)


@pytest.fixture
def fleet(api, add_node, monkeypatch):
    monkeypatch.setattr(runner, "_POLL", 0.01)
    for name in "abc":
        add_node(name, labels={status.PROFILE_LABEL: "old", "mode": "old"})
    partitioners = Partitioners(api)
    thread = threading.Thread(target=partitioners.run)
    thread.start()
    yield partitioners
    partitioners.ended.set()
    thread.join()


@pytest.fixture
def roll(laptop):
    return lambda *words: laptop("partition", "rollout", *words, "-A")


def test_it_stops_at_a_failure_resumes_and_rolls_back(fleet, roll, laptop):
    fleet.failing = {"b"}
    done = roll("new")
    assert (done.code, fleet.taken()) == (1, "a=new b=new")
    assert "Stopped: 1 node failed; --max-failures is 0." in done.rows
    assert (roll("new").code, fleet.taken()) == (1, "")
    fleet.failing = set()
    assert (roll("new", "--retry-failed").code, fleet.taken()) == (0, "b=new c=new")
    assert (roll("new").code, fleet.taken()) == (0, "")
    assert (roll("new", "--restart").code, fleet.taken()) == (0, "a=new b=new c=new")
    for asked in ("a=old b=old c=old", ""):
        assert (laptop("partition", "rollback", "-A").code, fleet.taken()) == (0, asked)
    assert (roll("new").code, fleet.taken()) == (0, "a=new b=new c=new")


def test_a_failed_canary_stops_it_whatever_is_tolerated(fleet, roll, laptop):
    fleet.failing = {"a"}
    done = roll("new", "--max-failures=5", "--max-unavailable=100%", "-o", "json")
    assert (done.json["stopped"], fleet.taken()) == ("a canary failed", "a=new")
    laptop("partition", "rollback", "-A")
    assert fleet.taken() == "a=old"


def test_an_old_success_is_not_an_answer(api, fleet, roll):
    fleet.answer(Node(api.objects.get(("nodes", "", "a"))), "success")
    fleet.silent = {"a"}
    done = roll("old", "--answer-timeout=0.1", "--canary=0", "--max-failures=1", "-o", "json")
    assert [node["state"] for node in done.json["nodes"]] == ["silent", "waiting", "waiting"]
    assert (done.code, "do not answer" in done.json["stopped"]) == (1, True)


def test_an_earlier_rollout_of_the_same_profile_counts_for_nothing(fleet, roll, laptop):
    roll("new")
    fleet.failing = {"a"}
    roll("newer")
    fleet.failing = set()
    fleet.taken()
    assert (roll("new").code, fleet.taken()) == (0, "a=new b=new c=new")
    laptop("partition", "rollback", "-A")
    assert fleet.taken() == "a=newer b=new c=new"


def test_a_node_that_leaves_the_selection_still_counts(fleet, laptop):
    fleet.failing = {"b"}
    done = laptop("partition", "rollout", "new", "-l", "mode=old")
    assert (done.code, fleet.taken()) == (1, "a=new b=new")
    fleet.failing = set()
    laptop("partition", "rollback", "-l", "mode=old")
    assert fleet.taken() == "a=old b=old"


def test_a_rollback_needs_a_profile_for_nodes_that_had_none(api, fleet, roll, laptop):
    api.objects.patch(("nodes", "", "b"), {"metadata": {"labels": {status.PROFILE_LABEL: None}}})
    roll("new")
    api.objects.patch(("nodes", "", "c"), {"metadata": {"labels": {status.PROFILE_LABEL: "mine"}}})
    fleet.taken()
    done = laptop("partition", "rollback", "-A")
    assert (done.code, "means SPX/NPS1" in done.err, fleet.taken()) == (2, True, "")
    laptop("partition", "rollback", "-A", "--unlabelled=whole")
    assert fleet.taken() == "a=old b=whole"


def test_a_node_that_is_down_is_skipped_and_one_without_gpus_left_out(api, fleet, roll):
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    api.objects.patch(("nodes", "", "a"), down)
    done = roll("new")
    assert (done.code, fleet.taken(), "2 of 3 done, 1 skipped." in done.rows) == (
        1,
        "b=new c=new",
        True,
    )


def test_a_conflict_or_an_outage_is_waited_out(api, fleet, roll, monkeypatch):
    answer, refusals = api.answer, [409, 503, 429]

    def flaky(method, *rest):
        if method == "PATCH" and refusals:
            raise Refused(refusals.pop(), "not now")
        return answer(method, *rest)

    monkeypatch.setattr(api, "answer", flaky)
    assert (roll("new").code, fleet.taken()) == (0, "a=new b=new c=new")
    api.forbidden.add(("patch", "nodes"))
    assert "cannot patch nodes" in roll("newer").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("new",), "-l LABELS or --all-nodes"),
        (("new", "-l", ""), "--selector is empty"),
        (("a b", "-A"), "cannot be a label's value"),
        (("new", "-A", "--max-unavailable=0"), "a count from 1"),
        (("new", "-A", "--node-timeout=soon"), "a duration such as"),
    ],
)
def test_wrong_use_changes_nothing(words, message, api, add_node, laptop):
    add_node("a")
    done = laptop("partition", "rollout", *words)
    assert (done.code, message in done.err, api.writes()) == (2, True, [])
