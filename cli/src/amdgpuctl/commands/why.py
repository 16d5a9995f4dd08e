"""amdgpuctl why."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    about = "explain why a GPU pod is Pending or was rejected"
    added = arguments.command(commands, "why", about, run, query=True)
    about = "a pod, or the Job or Deployment whose pods were never created"
    added.add_argument("pod", metavar="POD", help=about)
    added.add_argument("-n", "--namespace", metavar="NAME", help="default: the context's")
    added.set_defaults(cluster_only=True)


def run(chosen: Namespace) -> int:
    from amdgpuctl.why import inquiry

    return inquiry.run(chosen)
