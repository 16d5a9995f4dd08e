"""Other people's programs that the tests run, installed into a cache directory on first use."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path


def _run(*command, cwd=None):
    if not shutil.which(command[0]):
        raise RuntimeError(f"{command[0]} is needed to install the programs that the tests run")
    subprocess.run(command, cwd=cwd, check=True)


def _conda(package, prefix):
    _run("micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", package)


def _debian(package, prefix):
    """Unpacks it without installing, with package lists of its own so that it needs no root."""
    (prefix / "lists/partial").mkdir(parents=True)
    apt = ("apt-get", "-qq", f"-oDir::State::Lists={prefix}/lists", f"-oDir::Cache={prefix}")
    _run(*apt, "update")
    _run(*apt, "download", package, cwd=prefix)
    _run("dpkg-deb", "--extract", str(next(prefix.glob("*.deb"))), str(prefix))
    shutil.rmtree(prefix / "lists")
    (prefix / "bin").symlink_to("usr/bin")


PACKAGES = {
    "grpcurl": (_conda, "grpcurl=1.9.3"),
    "prometheus": (_conda, "prometheus=2.34.0"),
    # conda-forge's build leaves it out. The distribution's release fixes its version.
    "promtool": (_debian, "prometheus"),
}


def path(program: str) -> Path:
    """Set E2E_TOOLS to keep the programs elsewhere than in the user's cache."""
    install, package = PACKAGES[program]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("E2E_TOOLS") or home / "amdgpu-k8s/tools")
    prefix = cache / package.replace("=", "-")
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            install(package, prefix)
            (prefix / ".complete").touch()
    return prefix / "bin" / program
