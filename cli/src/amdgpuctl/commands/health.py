"""amdgpuctl health, health ack, cordon and uncordon."""

from argparse import Namespace
from functools import partial

from amdcore.errors import BadInput
from amdgpuctl import arguments

_GPU = "a BDF, a serial, a UUID, or an index as `status` shows it"


def register(commands: arguments.Commands) -> None:
    view = arguments.command(commands, "health", "show each GPU's verdict", show, query=True)
    below = view.add_subparsers(title="commands", metavar="[COMMAND]")
    about = "clear a GPU's latched faults, and make its present counters the baseline"
    added = arguments.command(below, "ack", about, acknowledge, query=True)
    added.add_argument("gpus", metavar="GPU", nargs="*", help=_GPU)
    added.add_argument("--all", action="store_true", help="every GPU of the node")
    about = "withdraw a GPU from new pods; running ones stay"
    added = arguments.command(commands, "cordon", about, partial(cordon, True), query=True)
    added.add_argument("gpus", metavar="GPU", nargs="+", help=_GPU)
    added.add_argument("--reason", default="", help="a note for whoever looks next")
    about = "lift a GPU's cordon"
    added = arguments.command(commands, "uncordon", about, partial(cordon, False), query=True)
    added.add_argument("gpus", metavar="GPU", nargs="+", help=_GPU)
    added.set_defaults(reason="")


def show(chosen: Namespace) -> int:
    from amdgpuctl import health_client, health_view, output

    report = health_view.describe(*health_client.state(arguments.host(chosen)))
    (output.as_json if chosen.output == "json" else health_view.show)(report)
    return int(health_view.has_problem(report))


def acknowledge(chosen: Namespace) -> int:
    from amdgpuctl import health_client, health_view, output

    if bool(chosen.gpus) == chosen.all:
        raise BadInput("name the GPUs to acknowledge, or give --all")
    outcome = health_client.acknowledge(arguments.host(chosen), chosen.gpus)
    report = health_view.describe_outcome(outcome)
    (output.as_json if chosen.output == "json" else health_view.show_outcome)(report)
    return int(bool(outcome.not_saved) or any(gpu.unhealthy for gpu in outcome.gpus))


def cordon(cordoned: bool, chosen: Namespace) -> int:
    from amdgpuctl import health_client, health_view, output

    outcome = health_client.cordon(arguments.host(chosen), chosen.gpus, cordoned, chosen.reason)
    report = health_view.describe_outcome(outcome)
    (output.as_json if chosen.output == "json" else health_view.show_outcome)(report)
    return int(bool(outcome.not_saved))
