"""The hook against AMD's own libraries, in AMVGPU_ROCM. Without a GPU, HIP allocates nothing."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import amvgpu
from amvgpu import build

LIBRARIES = Path(os.environ["AMVGPU_ROCM"], "lib")
OUT_OF_MEMORY = 2

PROGRAM = """
import ctypes, json, os, sys
os.environ["HSA_CU_MASK_SKIP_INIT"] = "1"
hip = ctypes.CDLL(sys.argv[1])
maps = [line.split() for line in open("/proc/self/maps")]
def owner(name):
    address = ctypes.cast(getattr(hip, name), ctypes.c_void_p).value
    for fields in maps:
        start, end = (int(bound, 16) for bound in fields[0].split("-"))
        if start <= address < end:
            return os.path.basename(fields[-1]).split(".")[0]
def allocate(size):
    return hip.hipMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size))
hip.hipInit(0)
print(flush=True)
input()
print(json.dumps([{name: owner(name) for name in sys.argv[2:]}, allocate(1000), allocate(1001)]))
"""


def functions():
    """The names in calls.h: those that are wrapped, and those that are only called."""
    wrapped, helpers = (build.SOURCES / "calls.h").read_text().split("// Only called.")
    return [re.findall(r"X\(n, (\w+)", part) for part in (wrapped, helpers)]


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_the_real_libraries_bind_to_the_hook(tmp_path, binding):
    build.compile_library(tmp_path / "libamvgpu.so")
    limits = amvgpu.Limits((amvgpu.Device(1000, 0, "0-31"),))
    (tmp_path / "limits").write_bytes(amvgpu.render_limits(limits))
    amvgpu.create_accounts(tmp_path / "accounts")
    wrapped, helpers = functions()
    env = amvgpu.CONTAINER_ENV | {
        "LD_AUDIT": str(tmp_path / "libamvgpu.so"),
        "LD_BIND_NOW": "1" if binding == "now" else "",
        "LIBHIP_LOG_LEVEL": "4",
    }
    command = [sys.executable, "-c", PROGRAM, LIBRARIES / "libamdhip64.so", *wrapped, *helpers]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        process.stdout.readline()
        # hipInit is not wrapped, so this shows that HIP's own call of hsa_init is.
        hooked = amvgpu.read_accounts(tmp_path / "accounts", Path("/proc")).hooked
        output, log = process.communicate("\n")
    assert process.returncode == 0, log
    owners, within, beyond = json.loads(output)

    assert hooked == {process.pid}
    assert len(wrapped) > 30
    assert {name for name, owner in owners.items() if owner == "libamvgpu"} == set(wrapped)
    assert within != OUT_OF_MEMORY  # HIP's own answer: success, or that it has no device
    assert beyond == OUT_OF_MEMORY
    # ROCr reads this at start-up, but the mask itself only once it has found a GPU.
    assert "HSA_CU_MASK_SKIP_INIT is read as unset" in log
