"""amdgpuctl capture."""

import sys
from argparse import Namespace
from pathlib import Path

from amdcore.errors import BadInput
from amdgpuctl import arguments


def register(commands: arguments.Commands) -> None:
    about = "save a node's GPU files to an archive that `sim run` replays"
    added = arguments.command(commands, "capture", about, run)
    added.add_argument("file", metavar="FILE", help="a new .tar.gz, or - for standard output")
    added.add_argument("--anonymize", action="store_true", help="replace the serial numbers")
    added.set_defaults(remote=run)


def run(chosen: Namespace) -> int:
    from amdgpuctl import output
    from amdgpuctl.capture import archive

    path = None if chosen.file == "-" else Path(chosen.file)
    if path is None and sys.stdout.isatty():
        raise BadInput("an archive is not for a terminal: name a file, or redirect the output")
    if path and path.exists():
        raise BadInput(f"{path} exists already; name a new file")
    with output.working("Reading the GPUs' files"):
        content = _take(chosen)
    if path is None:
        sys.stdout.buffer.write(content)
        return 0
    unread = archive.unread(content)
    archive.save(path, content)
    serials = "replaced" if chosen.anonymize else "in it; --anonymize replaces them"
    output.line(f"Wrote {path} ({-(-len(content) // 1024)} KiB). Serial numbers are {serials}.")
    for reason, names in unread.items():
        output.line(f"Not captured, {reason}: {output.some(names, 2)}", "yellow")
    return 0


def _take(chosen: Namespace) -> bytes:
    if chosen.node:
        from amdgpuctl.fleet import remote

        return remote.reach(chosen).collect(["capture", "-", *["--anonymize"] * chosen.anonymize])
    from amdgpuctl.capture import archive, collector, serials

    found = collector.collect(arguments.host(chosen))
    if chosen.anonymize:
        found.files = serials.replaced(found.files)
    return archive.pack(found)
