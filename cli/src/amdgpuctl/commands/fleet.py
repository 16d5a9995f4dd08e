"""What the fleet adds to other commands: its health, its plan, rollout and rollback."""

from argparse import ArgumentParser, Namespace
from functools import partial

from amdgpuctl import arguments


def extend(commands: arguments.Commands) -> None:
    commands.choices["health"].set_defaults(fleet=health)
    partition = arguments.below(commands, "partition")
    partition.choices["plan"].set_defaults(fleet=plan)
    about = "take a profile across many nodes; running it again resumes it"
    added = arguments.command(partition, "rollout", about, partial(roll, False), query=True)
    added.add_argument("profile", metavar="PROFILE")
    added.add_argument("--restart", action="store_true", help="ask every node anew")
    _add_limits(added)
    about = "return the nodes of the last rollout to their former profiles"
    added = arguments.command(partition, "rollback", about, partial(roll, True), query=True)
    added.add_argument("--unlabelled", metavar="PROFILE", help="for the nodes that had no profile")
    _add_limits(added)


def _add_limits(added: ArgumentParser) -> None:
    added.set_defaults(cluster_only=True, fleet=added.get_default("run"))
    added.add_argument("--retry-failed", action="store_true", help="ask the failed nodes again")
    for flag, metavar, parse, default, about in (
        ("--canary", "N", arguments.count, "1", "nodes that must succeed before any other starts"),
        ("--max-unavailable", "N", _budget, "1", "nodes at work at once, or a percentage"),
        ("--max-failures", "N", arguments.count, "0", "failed nodes to put up with"),
        ("--answer-timeout", "TIME", arguments.period, "2m", "for a node to take the request up"),
        ("--node-timeout", "TIME", arguments.period, "45m", "for a node to finish"),
    ):
        help = f"{about} (default: {default})"
        added.add_argument(flag, metavar=metavar, type=parse, default=default, help=help)


@arguments.checked
def _budget(text: str) -> str:
    from amdgpuctl.rollout import pacing

    return pacing.budget(text)


def health(chosen: Namespace) -> int:
    from amdgpuctl.fleet import overview

    return overview.health(chosen)


def plan(chosen: Namespace) -> int:
    from amdgpuctl.fleet import plans

    return plans.plan(chosen)


def roll(back: bool, chosen: Namespace) -> int:
    from amdgpuctl.rollout import runner

    return runner.run(chosen, back=back)
