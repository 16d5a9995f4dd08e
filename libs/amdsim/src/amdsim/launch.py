"""Runs one of the real services on a simulated node, for the demo, tests and benchmarks."""

import os
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

from amdsim.waiting import until

# The caller's own cluster, collector and settings must not leak into a simulation.
_NOT_INHERITED = (
    "KUBERNETES_",
    "KUBECONFIG",
    "AMDGPU_",
    "OTEL_",
    "NODE_NAME",
    "DS_NODE_NAME",
    "OPERATING_MODE",
)


class Running:
    """A service process. `name` is plugin, health, partitioner or metricssvc."""

    def __init__(
        self,
        name: str,
        root: Path,
        *flags: object,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.name = name
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        descriptor, path = tempfile.mkstemp(".log", f"{name}-", root)
        self._log = Path(path)
        command = [sys.executable, "-m", f"amdgpu_{name}", f"--host-root={root}", *map(str, flags)]
        self.process = subprocess.Popen(
            [*wrapper, *command],
            env=inherited | dict(env or {}),
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
        )
        os.close(descriptor)

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def logged(self, pattern: str) -> re.Match[str]:
        """Waits for the regular expression to appear in the log."""

        def found() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            if ended and not match:
                raise ChildProcessError(
                    f"{self.name} ended without logging {pattern!r}:\n{self.log}"
                )
            return match

        return until(found, f"{self.name} to log {pattern!r}")

    def get(self, path: str) -> tuple[int, str]:
        """An HTTP request to a service that was given `--listen=127.0.0.1:0`."""
        port = self.logged(r'serving HTTP.*port"?[=:] ?(\d+)')[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(20)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self.process.kill()
        return self.process.wait()
