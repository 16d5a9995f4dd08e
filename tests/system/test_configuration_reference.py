"""The configuration reference says what the services and the chart take."""

import subprocess
import sys
from pathlib import Path


def test_the_reference_is_current():
    script = Path(__file__).resolve().parents[2] / "deploy/generate.py"
    command = [sys.executable, script, "--check", "reference"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
