"""How each node of a rollout stands, and which may be asked next."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from amdgpu_partitioner import status
from amdgpuctl import output
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.rollout.goal import Goal

WAITING, ASKED, WORKING, DONE = "waiting", "asked", "working", "done"
FAILED, SILENT, SKIPPED = "failed", "silent", "skipped"


@dataclass(frozen=True)
class Limits:
    canary: int = 1
    max_unavailable: str = "1"  # a count or a percentage
    max_failures: int = 0
    answer_timeout: float = 120.0
    node_timeout: float = 2700.0

    def at_once(self, nodes: int) -> int:
        number = int(self.max_unavailable.removesuffix("%"))
        return max(nodes * number // 100, 1) if self.max_unavailable.endswith("%") else number


def budget(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%", text):
        raise ValueError(f"expected a count from 1 or a percentage such as 10%, not {text!r}")
    return text


@dataclass(frozen=True)
class Standing:
    node: str
    state: str
    message: str = ""
    unavailable: bool = False


@dataclass(frozen=True)
class Decision:
    ask: tuple[str, ...] = ()
    stop: str | None = None  # why no more nodes will be asked
    finished: bool = False


def standing(
    node: Node, goal: Goal, limits: Limits, waited: float, retry: Collection[str] = ()
) -> Standing:
    """`waited` is how long this process has seen the node without an outcome."""
    answer = node.partition  # only ever about the present request
    if not goal.has_asked(node) or node.name in retry:
        busy = answer.state == status.IN_PROGRESS if answer else False
        if node.down:
            return Standing(node.name, SKIPPED, "the node is not ready", busy)
        return Standing(node.name, WAITING, "", busy)
    # A node that has gone quiet may still act, so it keeps its place among the unavailable.
    if answer is None:
        if waited > limits.answer_timeout:
            return Standing(node.name, SILENT, "no answer; does its partitioner run?", True)
        return Standing(node.name, ASKED, "", True)
    if answer.state in (status.SUCCESS, status.FAILURE):
        return Standing(
            node.name, DONE if answer.state == status.SUCCESS else FAILED, answer.message
        )
    if waited > limits.node_timeout:
        return Standing(node.name, SILENT, f"no outcome in time: {answer.message}", True)
    return Standing(node.name, WORKING, answer.message, True)


def decide(nodes: Sequence[Standing], limits: Limits) -> Decision:
    counts = Counter(node.state for node in nodes)
    running, failures = counts[ASKED] + counts[WORKING], counts[FAILED] + counts[SILENT]
    waiting = [node for node in nodes if node.state == WAITING]
    on_trial = counts[DONE] < limits.canary
    if failures and on_trial:
        return Decision(stop="a canary failed", finished=not running)
    if failures > limits.max_failures:
        stop = f"{output.count(failures, 'node')} failed; --max-failures is {limits.max_failures}"
        return Decision(stop=stop, finished=not running)
    room = max(limits.at_once(len(nodes)) - sum(node.unavailable for node in nodes), 0)
    # One that is busy with an earlier request is unavailable already, and so costs nothing.
    ask = [node.node for node in waiting if node.unavailable]
    ask += [node.node for node in waiting if not node.unavailable][:room]
    if on_trial:
        ask = ask[: max(limits.canary - counts[DONE] - running, 0)]
    if waiting and not ask and not running:
        return Decision(stop="nodes that do not answer take up --max-unavailable", finished=True)
    return Decision(tuple(ask), finished=not (waiting or running))
