"""The local cluster, for benchmarks that need a real API server."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

E2E = Path(__file__).resolve().parents[1] / "tests/e2e"
NEEDS_ROOT = "not run: the local cluster needs root"


@contextmanager
def running() -> Iterator[tuple[list[str], Path]]:
    """Gives a Python command that can reach the API server, and a kubeconfig."""
    with _directory() as directory:
        init = (directory / "init.pid").read_text().split()[0]
        yield ["nsenter", "--target", init, "--net", sys.executable], directory / "pki/admin.conf"


@contextmanager
def _directory() -> Iterator[Path]:
    if given := os.environ.get("E2E_CLUSTER"):
        yield Path(given)
        return
    script, directory = E2E / "local-cluster.sh", tempfile.mkdtemp(prefix="bench-")
    subprocess.run([script, "up", directory], check=True, stdout=sys.stderr)
    try:
        yield Path(directory)
    finally:
        subprocess.run([script, "down", directory], check=True, stdout=sys.stderr)
