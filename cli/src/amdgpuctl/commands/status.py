"""amdgpuctl status."""

from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    added = arguments.command(commands, "status", "show the GPUs and their use", run, query=True)
    added.add_argument("--devices", action="store_true", help="one row per partition of one node")
    added.set_defaults(fleet=fleet)


def fleet(chosen: Namespace) -> int:
    from amdgpuctl.fleet import overview

    return overview.status(chosen)


def run(chosen: Namespace) -> int:
    from amdgpuctl import local, output, status_view

    status = status_view.describe(local.snapshot(arguments.host(chosen)))
    if chosen.output == "json":
        output.as_json(status)
    else:
        status_view.show(status, devices=chosen.devices)
    return int(status_view.has_problem(status))
