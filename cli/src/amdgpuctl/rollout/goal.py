"""Which rollout the nodes are in the middle of, which of them take part, and what each is asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from amdcore.errors import BadInput, Failure
from amdgpuctl import output
from amdgpuctl.fleet.nodes import Node
from amdgpuctl.fleet.overview import tally
from amdgpuctl.rollout import marks
from amdgpuctl.rollout.marks import Mark


@dataclass(frozen=True)
class Goal:
    profile: str
    selector: str
    serial: int
    round: int = 0
    back: bool = False
    unlabelled: str | None = None  # where a rollback takes a node that had no label

    def covers(self, mark: Mark | None) -> bool:
        """Whether the mark is of this rollout, in any round and either direction."""
        return mark is not None and (mark.serial, mark.profile) == (self.serial, self.profile)

    def has_asked(self, node: Node) -> bool:
        mark = marks.read(node)
        return bool(
            mark and self.covers(mark) and (mark.round, mark.back) == (self.round, self.back)
        )

    def members(self, selected: Sequence[Node], others: Sequence[Node]) -> list[Node]:
        """A node stays in when the new layout changes the labels by which it was selected."""
        found = {node.name: node for node in selected}
        for node in others:
            mark = marks.read(node)
            if mark and self.covers(mark) and mark.selector == self.selector:
                found.setdefault(node.name, node)
        return [
            node
            for _, node in sorted(found.items())
            if self.covers(marks.read(node)) or (node.has_gpus and not self.back)
        ]

    def mark(self, node: Node, request: str) -> Mark:
        old = marks.read(node)
        if not (old and self.covers(old)):
            old = Mark(
                self.serial, 0, self.profile, self.selector, "", "", node.profile, tally(node.modes)
            )
        asked = (old.previous or self.unlabelled) if self.back else self.profile
        if not asked:
            raise Failure(f"{node.name} had no profile before; give --unlabelled PROFILE")
        return replace(old, round=self.round, asked=asked, request=request, back=self.back)


def _newest(selected: Sequence[Node], others: Sequence[Node], selector: str) -> list[Mark]:
    found = [mark for node in selected if (mark := marks.read(node))]
    found += [m for node in others if (m := marks.read(node)) and m.selector == selector]
    serial = max((mark.serial for mark in found), default=0)
    return [mark for mark in found if mark.serial == serial]


def forward(
    profile: str, selector: str, selected: Sequence[Node], others: Sequence[Node], restart: bool
) -> Goal:
    """It resumes only the newest rollout, so what an earlier one achieved counts for nothing."""
    newest = _newest(selected, others, selector)
    same = [mark for mark in newest if mark.profile == profile]
    if not same or any(mark.back for mark in same):
        return Goal(profile, selector, newest[0].serial + 1 if newest else 1)
    return Goal(profile, selector, same[0].serial, max(mark.round for mark in same) + restart)


def backward(
    selector: str, selected: Sequence[Node], others: Sequence[Node], unlabelled: str | None
) -> Goal:
    if not (newest := _newest(selected, others, selector)):
        raise Failure("no rollout has changed these nodes, or their labels were changed since")
    if len(profiles := sorted({mark.profile for mark in newest})) > 1:
        raise BadInput(
            f"these nodes are of several rollouts ({', '.join(profiles)}); narrow --selector"
        )
    last = max(mark.round for mark in newest)
    goal = Goal(profiles[0], selector, newest[0].serial, last, True, unlabelled)
    bare = {
        node.name: mark.previous_modes
        for node in goal.members(selected, others)
        if (mark := marks.read(node)) and not mark.previous and not goal.has_asked(node)
    }
    if bare and not unlabelled:
        modes = " or ".join(sorted(set(filter(None, bare.values()))))
        raise BadInput(
            f"{output.some(list(bare))} had no profile before, and removing the label would change "
            f"no GPU; give --unlabelled PROFILE{f' with one that means {modes}' * bool(modes)}"
        )
    return goal
