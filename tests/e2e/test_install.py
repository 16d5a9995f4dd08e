"""The package works when it is installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
COMMANDS = (
    "amdgpu-plugin",
    "amdgpu-partitioner",
    "amdgpu-health",
    "amdgpu-metricssvc",
    "kubectl-amdgpu",
)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_fresh_install(tmp_path, source):
    def run(*command):
        environment = {
            k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")
        }
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv = (sys.executable, "-m", "uv")
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(*uv, "build", "--out-dir=dist", CHECKOUT)  # by way of the sdist
        (package,) = tmp_path.glob("dist/*.whl")
    run(*uv, "venv", f"--python={sys.executable}", "venv")
    run(
        *uv, "pip", "install", "--python=venv", f"--constraint={CHECKOUT}/requirements.txt", package
    )
    assert "renderD152" in run("venv/bin/amdgpuctl", "demo")
    for command in COMMANDS:
        assert run(f"venv/bin/{command}", "--help").startswith("usage: ")
