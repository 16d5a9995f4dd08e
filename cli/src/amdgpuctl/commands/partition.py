"""amdgpuctl partition."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from amdgpuctl import arguments

_VERBS = {
    "list": "list the profiles, and which of them the GPUs match",
    "plan": "show what a profile would change, what blocks it and which pods it affects",
    "apply": "carry a profile out on this node",
    "assert": "exit 0 if the GPUs match a profile, and 1 if not",
    "export": "print the present layout as a profile file",
    "forget": "accept that missing GPUs are gone for good, and number the rest anew",
}


def register(commands: arguments.Commands) -> None:
    partition = arguments.group(commands, "partition", "set the GPUs' compute and memory modes")
    added: dict[str, ArgumentParser] = {}
    for verb, help in _VERBS.items():
        added[verb] = arguments.command(partition, verb, help, run, query=True)
        added[verb].set_defaults(verb=verb)
    for verb in ("plan", "apply", "assert"):
        added[verb].add_argument("profile", metavar="PROFILE")
    for verb in ("list", "plan", "apply", "assert"):
        added[verb].add_argument(
            "--profiles", metavar="FILE", type=Path, help="default: the partitioner's profiles"
        )
    added["export"].add_argument("--name", default="current", help="the profile's name")
    alone = added["apply"].add_argument_group("where no partitioner runs")
    alone.add_argument("--timeout", metavar="DURATION", help="when to give up (default: 30m)")
    alone.add_argument("--reload-command", metavar="COMMAND", help="what reloads amdgpu")
    for flag, help in (
        ("--without-plugin", "amdgpu-plugin no longer runs on this node"),
        ("--without-label", "the label that the last partitioner saw no longer applies"),
    ):
        alone.add_argument(flag, action="store_true", help=help)


def run(chosen: Namespace) -> int:
    from amdgpuctl.partition import changes, queries

    verbs = {
        "list": queries.list_profiles,
        "plan": queries.plan,
        "apply": changes.apply,
        "assert": queries.assert_profile,
        "export": queries.export,
        "forget": changes.forget,
    }
    return verbs[chosen.verb](arguments.host(chosen), chosen)
