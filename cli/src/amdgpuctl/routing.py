"""Where a command runs: on this machine, on one node through pods/exec, or over the fleet.

Any command can be sent to a node. It can also bring handlers of its own, as parser defaults:
`remote` for one node, and `fleet` for many.
"""

import argparse
from collections.abc import Iterator, Sequence

from amdcore.errors import BadInput

_ONLY_HERE = ("sim", "demo", "completion")
_CLUSTER_FLAGS = ("node", "selector", "all_nodes", "kubeconfig", "context")
_HIDDEN = argparse.SUPPRESS  # as a default, it lets a flag stand before or after the command


def add_flags(root: argparse.ArgumentParser) -> None:
    for path, parser in _walk(root, ()):
        own = {name: parser.get_default(name) for name in ("fleet", "remote", "cluster_only")}
        parser.set_defaults(path=path, **own)  # so that a subcommand inherits no handler
        if path and path[0] in _ONLY_HERE:
            continue
        group = parser.add_argument_group("in a cluster")
        if not own["cluster_only"]:
            about = "run it on that node, through pods/exec"
            group.add_argument("--node", metavar="NAME", default=_HIDDEN, help=about)
        if own["fleet"]:
            about = "the nodes with these labels"
            group.add_argument("-l", "--selector", metavar="LABELS", default=_HIDDEN, help=about)
            group.add_argument(
                "-A", "--all-nodes", action="store_true", default=_HIDDEN, help="every node"
            )
        about = "default: $KUBECONFIG, else ~/.kube/config"
        group.add_argument("--kubeconfig", metavar="FILE", default=_HIDDEN, help=about)
        group.add_argument("--context", metavar="NAME", default=_HIDDEN, help="of the kubeconfig")


def _walk(
    parser: argparse.ArgumentParser, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], argparse.ArgumentParser]]:
    yield path, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                yield from _walk(below, (*path, name))


def dispatch(chosen: argparse.Namespace, argv: Sequence[str]) -> int:
    given = [name for name in _CLUSTER_FLAGS if hasattr(chosen, name)]
    for name in _CLUSTER_FLAGS:
        # An unset shell variable must not turn one node, or some, into all of them.
        if not str(vars(chosen).setdefault(name, None)).strip():
            raise BadInput(f"{_flag(name)} is empty")
    command = " ".join(chosen.path)
    if chosen.path[0] in _ONLY_HERE and given:
        raise BadInput(f"`{command}` runs on this machine only; leave out {_flag(given[0])}")
    if chosen.cluster_only and chosen.node:
        raise BadInput(f"`{command}` does not take --node")
    wants_cluster = given or (chosen.as_plugin and not chosen.host_root)
    if chosen.cluster_only or chosen.path[0] in _ONLY_HERE or not wants_cluster:
        return int(chosen.run(chosen))
    if chosen.host_root and not chosen.kubeconfig:
        raise BadInput(
            f"{_flag(given[0])} means the cluster, but --host-root or AMDGPU_HOST_ROOT means this "
            "machine; leave one out, or name the cluster with --kubeconfig"
        )
    if chosen.node and (chosen.selector or chosen.all_nodes):
        raise BadInput("give either --node or a choice of nodes, not both")
    if not chosen.node:
        if not chosen.fleet:
            raise BadInput(f"`{command}` works on one node: name it with --node")
        return int(chosen.fleet(chosen))
    if chosen.remote:
        return int(chosen.remote(chosen))
    from amdgpuctl.fleet import remote

    return remote.forward(chosen, for_the_node(argv))


def for_the_node(argv: Sequence[str]) -> list[str]:
    """The command line without what has meaning only on this machine."""
    ours = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--node", "--kubeconfig", "--context", "--host-root", "--profiles"):
        ours.add_argument(flag)
    return ours.parse_known_args(argv)[1]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
