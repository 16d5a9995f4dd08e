"""Fixtures that every test suite shares: a simulated node, its kubelet, and real services on it."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from amdcore import documents
from amdsim import description
from amdsim import node as nodes
from amdsim.apiserver import ApiServer
from amdsim.kubelet import Kubelet
from amdsim.launch import Running

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")


@pytest.fixture
def root(tmp_path):
    """The host root."""
    (tmp_path / "host").mkdir()
    return tmp_path / "host"


@pytest.fixture
def make_node(root):
    """Builds the node from a built-in name, a path, or a description's YAML."""

    def make(source="mi300x-pair"):
        if "gpus:" in str(source):
            return nodes.Node(
                description.parse(documents.parse(source.encode(), "test"), "test"), root
            )
        return nodes.Node(nodes.load(source), root)

    return make


@pytest.fixture
def kubelet(root):
    with Kubelet(root) as running:
        yield running


@pytest.fixture
def api(tmp_path):
    """A stand-in API server. Pass `*api.flags` to a service."""
    with ApiServer(tmp_path) as running:
        yield running


@pytest.fixture
def start(root):
    """Starts a service's real process: `start("plugin", "--cdi")`. A traceback fails the test."""
    started = []
    with ExitStack() as stack:

        def launch(name, *flags, **options):
            started.append(stack.enter_context(Running(name, root, *flags, **options)))
            return started[-1]

        yield launch
    for service in started:
        print(service.log)
    assert not [service.name for service in started if "Traceback" in service.log]


@pytest.fixture
def ctl(root):
    """Runs amdgpuctl on the host root."""

    def run(*arguments):
        command = [sys.executable, "-m", "amdgpuctl", f"--host-root={root}", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def captures():
    """Files from real GPUs. They are other people's data, so they are kept beside the checkout."""
    directory = Path(__file__).resolve().parent.parent / "shared/captures"
    if not directory.is_dir():
        pytest.skip("no hardware captures in ../shared/captures")
    return directory
