"""A rollout over 50 simulated nodes, each with the real partitioner, on a real API server."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from amdcore import documents
from amdsim import description, plain_driver
from amdsim.node import Node
from amdsim.waiting import until, until_equal

HARNESS = Path(__file__).with_name("fleet_nodes.py")
PROFILES = Path(__file__).parents[2] / "testdata/profiles/pair.yaml"
NAMES = [f"gpu-{n:02}" for n in range(50)]
UNFIT, BUSY = NAMES[4:6], NAMES[20:25]
ENDED = ("success", "failure")


def machine(model):
    text = f"gpus: [{{model: {model}, at: [05]}}]"
    return description.parse(documents.parse(text.encode(), "test"), "test")


class Fleet:
    def __init__(self, cluster, directory, stack):
        self.stack, self.log = stack, directory / "changes"
        self.python = [*cluster.wrapper, sys.executable]
        self.kubeconfig = cluster.directory / "pki/admin.conf"
        self.nodes = {
            name: Node(machine("mi210" if name in UNFIT else "mi300x"), directory / "n" / name)
            for name in NAMES
        }
        for node in self.nodes.values():
            stack.enter_context(plain_driver.answering(node))
        stack.callback(
            subprocess.run, [*self.python, HARNESS, "remove", self.kubeconfig], check=True
        )
        words = (HARNESS, "partitioners", self.kubeconfig, directory / "n", PROFILES)
        self.spawn(*words, stdout=stack.enter_context(self.log.open("w")))
        until(self.log.read_text, "the partitioners", timeout=120)

    def spawn(self, *words, **options):
        process = self.stack.enter_context(subprocess.Popen([*self.python, *words], **options))
        self.stack.callback(process.kill)
        return process

    def start(self, *words):
        flags = ("-l", "simulated=true", "-o", "json", f"--kubeconfig={self.kubeconfig}")
        return self.spawn("-m", "amdgpuctl", "partition", *words, *flags, stdout=subprocess.PIPE)

    def run(self, *words):
        return json.loads(self.start(*words).communicate()[0])

    def changes(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[1:-1]]

    def states(self):
        return {name: state for name, _, state in self.changes()}

    def split(self):
        return [name for name, node in self.nodes.items() if node.gpu(0).compute == "DPX"]


@pytest.fixture
def fleet(cluster, tmp_path):
    with ExitStack() as stack:
        yield Fleet(cluster, tmp_path, stack)


@pytest.mark.timeout(600)
def test_it_keeps_its_limits_stops_at_failures_and_resumes_after_a_kill(fleet):
    stopped = fleet.run(
        "rollout", "halves", "--canary=2", "--max-unavailable=2", "--max-failures=1"
    )
    assert stopped["stopped"] == "2 nodes failed; --max-failures is 1"
    assert [node["node"] for node in stopped["nodes"] if node["state"] == "failed"] == UNFIT
    assert set(NAMES[:4]) <= set(fleet.split()) < set(NAMES[:20])
    first_run = len(fleet.changes())

    pids = {name: fleet.nodes[name].start_process({("0000:05:00.0", 0): 1}) for name in BUSY}
    resume = ("rollout", "halves", "--canary=2", "--max-unavailable=10%", "--max-failures=2")
    rollout = fleet.start(*resume)
    stalled = dict.fromkeys(NAMES[:20], "success") | dict.fromkeys(UNFIT, "failure")
    until_equal(fleet.states, stalled | dict.fromkeys(BUSY, "in-progress"), timeout=180)
    rollout.kill()

    rollout = fleet.start(*resume)
    for name, pid in pids.items():
        fleet.nodes[name].end_process(pid)
    result = json.loads(rollout.communicate()[0])
    assert (rollout.returncode, result["stopped"]) == (1, None)
    assert fleet.split() == [name for name in NAMES if name not in UNFIT]

    until(lambda: sum(state in ENDED for state in fleet.states().values()) == 50)
    states, at_work = {}, []
    for name, _, state in fleet.changes():
        assert name in NAMES[:2] or [states.get(n) for n in NAMES[:2]] == ["success"] * 2
        states[name] = state
        at_work.append(sum(state not in ENDED for state in states.values()))
    assert (max(at_work[:first_run]), max(at_work)) == (2, 5)
    assert len({request for _, request, _ in fleet.changes()}) == 50, "each node is asked once"

    limits = ("--max-unavailable=50%", "--max-failures=2")
    undone = fleet.run("rollback", "--unlabelled=whole", *limits)
    assert (undone["stopped"], fleet.split()) == (None, [])
