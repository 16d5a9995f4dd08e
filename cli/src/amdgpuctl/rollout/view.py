"""Shows a rollout: a line for each outcome, and on a terminal, the nodes at work below them."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from amdgpuctl import output
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.rollout import pacing
from amdgpuctl.rollout.goal import Goal
from amdgpuctl.rollout.pacing import Decision, Standing

_RUNNING = (pacing.ASKED, pacing.WORKING)
_ROWS = 10


class View:
    def __init__(self, goal: Goal, members: Sequence[Node], *, as_json: bool) -> None:
        self._goal, self._as_json = goal, as_json
        self._console = Console(stderr=True, highlight=False) if as_json else output.console()
        self._on_terminal = self._console.file.isatty()
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._shown: dict[str, Standing] | None = None
        self._note = ""
        what = f"Rolling {'back' if goal.back else 'out'} {goal.profile}"
        asked = sum(map(goal.has_asked, members))
        resumed = f"; resuming, with {asked} asked already" * bool(asked)
        self._say(f"{what} on {output.count(len(members), 'node')}{resumed}.")

    def __enter__(self) -> "View":
        if self._on_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._live.stop()
        if kind is KeyboardInterrupt:
            print("Nodes that were asked go on. The same command resumes.", file=sys.stderr)

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(output.paragraph(text, style, self._console.width), soft_wrap=True)

    def note(self, text: str) -> None:
        if text != self._note:
            self._say(text, "yellow")
        self._note = text

    def update(self, standings: Sequence[Standing], decision: Decision) -> None:
        quiet = (pacing.WAITING, *(_RUNNING if self._on_terminal else ()))
        if self._shown is None:
            quiet += (pacing.DONE,)  # an earlier run's
        for node in standings:
            if node != (self._shown or {}).get(node.node) and node.state not in quiet:
                text = f"{node.node}: {node.state}" + f": {node.message}" * bool(node.message)
                self._say(text, output.STYLES.get(node.state, ""))
        self._shown = {node.node: node for node in standings}
        if decision.stop and not decision.finished:
            self.note(f"Stopping once the nodes at work have ended: {decision.stop}.")
        if self._on_terminal:
            self._live.update(self._footer(standings), refresh=True)

    def _footer(self, standings: Sequence[Standing]) -> Group:
        running = [node for node in standings if node.state in _RUNNING][:_ROWS]
        rows = [(node.node, output.state(node.state), node.message[:200]) for node in running]
        table = [output.grid(("NODE", "STATE", "DOING"), rows, self._console.width)] * bool(rows)
        done = sum(node.state == pacing.DONE for node in standings)
        bar = Group(
            ProgressBar(len(standings) or 1, done, width=40),
            output.styled(f" {_counts(standings)}"),
        )
        return Group("", *table, bar)

    def conclude(self, standings: Sequence[Standing], decision: Decision) -> None:
        states = {node.state for node in standings}
        if self._as_json:
            goal = {"profile": self._goal.profile, "rollback": self._goal.back}
            output.as_json(goal | {"stopped": decision.stop, "nodes": list(map(asdict, standings))})
            return
        if decision.stop:
            self._say(f"Stopped: {decision.stop}.", "red")
        self._say(f"{_counts(standings)}.", "green" if states == {pacing.DONE} else "")
        if states - {pacing.DONE}:
            retry = " with --retry-failed" * (pacing.FAILED in states)
            undo = "" if self._goal.back else ", or undo it with `partition rollback`"
            self._say(f"Next: mend the cause and run this again{retry}{undo}.")


def _counts(standings: Sequence[Standing]) -> str:
    counts = Counter(node.state for node in standings)
    done = f"{counts.pop(pacing.DONE, 0)} of {len(standings)} done"
    return ", ".join((done, *(f"{n} {state}" for state, n in sorted(counts.items()))))
