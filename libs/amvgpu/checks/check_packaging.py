"""What the build hook puts in wheels and editable installs, and where the library is ignored."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import amvgpu
from amvgpu import build

ROOT = Path(__file__).parents[3]
UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*_cache", ".git", ".nox", ".venv", "*.so", "unbuilt.txt")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)


def wheel(checkout, *options, **env):
    dist = checkout / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    command = [UV, "build", "--quiet", "--python", sys.executable, *options, checkout]
    subprocess.run(command, env=os.environ | env, check=True)
    (path,) = dist.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(dist / "site")
    return path.name, dist / "site" / "amvgpu"


def test_a_wheel_built_from_the_sdist_has_the_library_and_a_platform_tag(checkout, tmp_path):
    name, package = wheel(checkout)
    assert name.endswith(f"-py3-none-linux_{platform.machine()}.whl")
    # The same sources give the same name anywhere, so a rebuild installs no second file on hosts.
    build.compile_library(tmp_path / "libamvgpu.so")
    assert amvgpu.find_library(package).name == amvgpu.find_library(tmp_path).name


def test_without_a_compiler_the_wheel_is_pure_and_says_why(checkout):
    (checkout / "libs/amvgpu/src/amvgpu/unbuilt.txt").write_text("an earlier reason")
    name, package = wheel(checkout, "--wheel", CC="no-such-cc")
    assert name.endswith("-py3-none-any.whl")
    with pytest.raises(amvgpu.LibraryMissingError, match="no C compiler was found"):
        amvgpu.find_library(package)


def test_an_editable_install_compiles_in_place(checkout, tmp_path):
    command = [UV, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps"]
    subprocess.run([*command, "--target", tmp_path / "site", "-e", checkout], check=True)
    library = amvgpu.find_library(checkout / "libs/amvgpu/src/amvgpu")
    assert library.path.read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("compiler", [["musl-gcc"], ["gcc", "-static"]], ids=" ".join)
def test_musl_and_static_programs_start_normally(tmp_path, compiler):
    build.compile_library(tmp_path / "libamvgpu.so")
    source = b'#include <stdio.h>\nint main(void) { puts("started"); }'
    subprocess.run([*compiler, "-xc", "-", "-o", tmp_path / "program"], input=source, check=True)
    env = amvgpu.CONTAINER_ENV | {"LD_AUDIT": str(tmp_path / "libamvgpu.so")}
    result = subprocess.run([tmp_path / "program"], env=env, capture_output=True, check=True)
    assert (result.stdout, result.stderr) == (b"started\n", b"")
