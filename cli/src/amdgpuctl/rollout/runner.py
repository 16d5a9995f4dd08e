"""The rollout's loop: list the nodes, decide, ask. It keeps nothing that the cluster does not."""

import os
import re
import time
from argparse import Namespace
from collections.abc import Sequence

from amdcore.errors import BadInput, Failure
from amdcore.kube import Api, ApiError
from amdgpu_partitioner import status
from amdgpuctl.fleet import cluster
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.rollout import goal as goals
from amdgpuctl.rollout import marks, pacing
from amdgpuctl.rollout.goal import Goal
from amdgpuctl.rollout.pacing import Decision, Limits, Standing
from amdgpuctl.rollout.view import View

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_POLL, _IDLE_SHARE, _OUTAGE = 0.3, 4, 300.0


def run(chosen: Namespace, *, back: bool) -> int:
    if bool(chosen.selector) == bool(chosen.all_nodes):
        raise BadInput("choose the nodes with either -l LABELS or --all-nodes")
    profile = chosen.unlabelled if back else chosen.profile
    if profile is not None and not _LABEL_VALUE.fullmatch(profile):
        raise BadInput(f"{profile!r} cannot be a label's value, so no node can be asked for it")
    api, selector = cluster.connect(chosen), chosen.selector or ""
    listed = _list(api, selector)
    if back:
        goal = goals.backward(selector, *listed, profile)
    else:
        goal = goals.forward(profile, selector, *listed, chosen.restart)
    if not (members := goal.members(*listed)):
        raise Failure(
            f"no node with an AMD GPU has the labels {selector}"
            if selector
            else "no node has an AMD GPU"
        )
    limits = Limits(
        chosen.canary,
        chosen.max_unavailable,
        chosen.max_failures,
        chosen.answer_timeout,
        chosen.node_timeout,
    )
    with View(goal, members, as_json=chosen.output == "json") as view:
        rollout = Rollout(api, goal, limits, members if chosen.retry_failed else ())
        standings, decision = rollout.follow(members, view)
    view.conclude(standings, decision)
    return int(any(node.state != pacing.DONE for node in standings))


def _list(api: Api, selector: str) -> tuple[list[Node], list[Node]]:
    """The selected nodes, and then those that may have left the selection."""
    selected = cluster.nodes(api, selector)
    return selected, cluster.nodes(api, status.PROFILE_LABEL) if selector else []


class Rollout:
    def __init__(self, api: Api, goal: Goal, limits: Limits, to_retry: Sequence[Node]) -> None:
        self._api, self._goal, self._limits = api, goal, limits
        self._since: dict[str, float] = {}
        self._retry = {
            node.name
            for node in to_retry
            if pacing.standing(node, goal, limits, 0).state == pacing.FAILED
        }

    def follow(self, members: list[Node], view: View) -> tuple[list[Standing], Decision]:
        heard, listing = time.monotonic(), 0.0
        fresh = True
        while True:
            try:
                if not fresh:
                    time.sleep(max(_POLL, listing * _IDLE_SHARE))  # a large fleet is polled less
                    began = time.monotonic()
                    members = self._goal.members(*_list(self._api, self._goal.selector))
                    listing = time.monotonic() - began
                fresh = False
                standings = [self._judge(node) for node in members]
                decision = pacing.decide(standings, self._limits)
                view.update(standings, decision)
                if decision.finished:
                    return standings, decision
                self._ask([node for node in members if node.name in decision.ask])
                heard = time.monotonic()
            except ApiError as error:
                passing = error.status in (0, 410, 429) or error.status >= 500
                if not passing or time.monotonic() - heard > _OUTAGE:
                    raise Failure(f"{error}. The same command resumes the rollout") from None
                view.note(f"Trying again: {error}")
                self._since.clear()  # the nodes could not answer either

    def _judge(self, node: Node) -> Standing:
        now = time.monotonic()
        waited = now - self._since.setdefault(node.name, now)
        found = pacing.standing(node, self._goal, self._limits, waited, self._retry)
        if found.state not in (pacing.ASKED, pacing.WORKING, pacing.SILENT):
            del self._since[node.name]
        return found

    def _ask(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            patch = marks.patch(node, self._goal.mark(node, os.urandom(8).hex()))
            try:
                self._api.call("patch", cluster.path("nodes", node.name), patch)
            except ApiError as error:
                if error.status in (404, 409):
                    return  # it has changed, perhaps by a second rollout: decide again
                raise
            self._retry.discard(node.name)
