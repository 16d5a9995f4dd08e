"""A tour of the real services on a simulated node. Each scene is one module with `play(stage)`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from amdcore.errors import Failure
from amdgpuctl import output
from amdgpuctl.demo import allocation, fault, repartition, slices
from amdgpuctl.demo.stage import Stage

SCENES = (allocation, slices, fault, repartition)


def play(parent: str | None) -> None:
    """Works in a temporary directory, under `parent` if that is given, and removes it."""
    output.line(
        "The GPUs and the kubelet are simulated; the services are the real programs.", "dim"
    )
    for scene in SCENES:
        with ExitStack() as cleanup:
            try:
                root = cleanup.enter_context(
                    tempfile.TemporaryDirectory(prefix="amdgpu-demo-", dir=parent)
                )
            except OSError as error:
                raise Failure(f"cannot make a directory for the demo: {error}") from None
            stage = Stage(Path(root).absolute(), scene.NODE, cleanup)
            try:
                scene.play(stage)
            except (TimeoutError, ChildProcessError) as error:
                logs = "".join(service.log for service in stage.services)
                raise Failure(f"the demo failed: {error}\n{logs}") from None
    output.line()
    output.line(
        "Everything is cleaned up. To try things yourself: amdgpuctl sim run mi300x --host-root DIR"
    )
