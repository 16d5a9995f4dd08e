"""amdgpuctl top."""

import sys
from argparse import Namespace

from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    added = arguments.command(commands, "top", "watch each GPU's and pod's use", run, query=True)
    about = "between samples (default: 2s)"
    added.add_argument("--interval", metavar="TIME", type=arguments.period, default=2.0, help=about)
    about = "samples to show; 0 means until Ctrl-C (default: 0 on a terminal, else 1)"
    added.add_argument("--count", metavar="N", type=arguments.count, help=about)
    added.set_defaults(remote=run)


def run(chosen: Namespace) -> int:
    from amdgpuctl.top import feed, view

    live = sys.stdout.isatty() and chosen.output != "json"
    count = int(not live) if chosen.count is None else chosen.count
    with view.showing(chosen.output, live=live and count != 1) as show:
        (feed.from_node if chosen.node else feed.from_here)(chosen, count, show)
    return 0
