"""Builds the hook, the stand-in HIP and a probe program, and runs probes as a container would.

check.sh runs the same tests again with AMVGPU_SANITIZER (a value of -fsanitize) or AMVGPU_SYSROOT
(another glibc) set.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import amvgpu
from amvgpu import build

C = Path(__file__).parent / "c"
SANITIZER = os.environ.get("AMVGPU_SANITIZER")
SYSROOT = os.environ.get("AMVGPU_SYSROOT")


class Toolchain:
    def __init__(self, directory):
        self.directory = directory
        self.hook = directory / "libamvgpu.so"
        self.flags = ["-Wall", "-Werror", "-pthread", f"-L{directory}", f"-Wl,-rpath,{directory}"]
        self.libraries = ["-lamdhip64", "-lhsa-runtime64", "-ldl"]
        if SYSROOT:
            self.flags += [f"--sysroot={SYSROOT}", f"-B{SYSROOT}/usr/lib64", f"-L{SYSROOT}/lib64"]
            self.flags += [f"-Wl,-rpath,{SYSROOT}/lib64,-I,{SYSROOT}/lib64/ld-linux-x86-64.so.2"]
        if SANITIZER:
            self._build_sanitized_hook()
        else:
            build.compile_library(self.hook, ["-Werror"])
        self.compile("libhsa-runtime64.so", "-shared", "-fPIC", C / "hsa.c")
        self.hip("libamdhip64.so")
        self.probe = self.program("probe")

    def _build_sanitized_hook(self):
        self.flags += [f"-fsanitize={SANITIZER}", "-fno-sanitize-recover=all", "-g", "-O1"]
        sources = [*build.SOURCES.glob("*.c"), C / "sanitized.c"]
        self.compile("libsanitized.so", "-shared", "-fPIC", "-fvisibility=hidden", *sources)
        self.libraries += ["-Wl,--no-as-needed", "-lsanitized"]
        # LD_AUDIT still has to name the directory. The loader drops a library that answers 0.
        declined = b"unsigned la_version(unsigned offered) { return 0; }"
        command = [*build.find_compiler(), "-shared", "-nostdlib", "-xc", "-", "-o", self.hook]
        subprocess.run(command, input=declined, check=True)

    def compile(self, name, *arguments):
        output = self.directory / name
        command = [*build.find_compiler(), *self.flags, "-Wl,-z,lazy", *arguments, "-o", output]
        subprocess.run(command, check=True)
        return output

    def hip(self, name, *flags):
        # Optimised, so that it has the tail calls of a real library.
        flags = ("-shared", "-fPIC", "-O2", *flags)
        return self.compile(name, *flags, C / "hip.c", "-lhsa-runtime64")

    def program(self, name, *flags):
        return self.compile(name, *flags, *sorted(C.glob("probe*.c")), *self.libraries)


class Probe:
    """One process. `probe.hipMalloc(5)` sends a command and returns the numbers of the answer."""

    def __init__(self, command, env, log):
        self.log = log
        with log.open("w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.process = subprocess.Popen(command, env=env, text=True, process_group=0, **pipes)
        self.pid = self.process.pid

    def send(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def text(self, *words):
        if words:
            self.send(*words)
        answer = self.process.stdout.readline()
        assert answer, f"the probe ended with {self.process.wait()}: {self.log.read_text()}"
        return answer.removesuffix("\n")

    def numbers(self, *words):
        numbers = tuple(map(int, self.text(*words).split()))
        return numbers if len(numbers) > 1 else numbers[0]

    def __getattr__(self, command):
        return lambda *words: self.numbers(command, *words)

    def fits(self, size):
        """Allocates, and says whether that was allowed."""
        status = self.hipMalloc(size)[0]
        assert status in (0, 2)
        return status == 0

    def limit(self):
        return self.hipMemGetInfo()[2]

    def used(self):
        _, free, total = self.hipMemGetInfo()
        return total - free

    def kill(self):
        """Kills it and waits for its death, but leaves a zombie."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def close(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.communicate()
        assert not any(mark in self.log.read_text() for mark in ("Sanitizer", "runtime error"))


class Container:
    """A directory that stands for /usr/local/vgpu, and the processes that use it."""

    def __init__(self, toolchain, directory, cleanup):
        self.toolchain, self.directory, self.cleanup = toolchain, directory, cleanup
        self.limits, self.accounts = directory / "limits", directory / "accounts"
        self.cache = directory / "cache"
        self.started = 0
        shutil.copy(toolchain.hook, directory)
        self.env = amvgpu.CONTAINER_ENV | {
            "LD_AUDIT": str(directory / "libamvgpu.so"),
            "HIP_DEVICE_MEMORY_SHARED_CACHE": str(self.cache),
        }
        if SANITIZER:
            self.env["ASAN_OPTIONS"] = "detect_leaks=0"  # probes exit holding memory
            self.env["GLIBC_TUNABLES"] = f"glibc.rtld.optional_static_tls={2**20}"

    def grant(self, *devices, **options):
        """Does the plugin's part. A device is a `Device`, or just its limit."""
        devices = [amvgpu.Device(d, i) if isinstance(d, int) else d for i, d in enumerate(devices)]
        self.limits.write_bytes(amvgpu.render_limits(amvgpu.Limits(tuple(devices), **options)))
        amvgpu.create_accounts(self.accounts)
        return self

    def start(self, *command, **env):
        self.started += 1
        env = {name: value for name, value in (self.env | env).items() if value is not None}
        probe = Probe(
            command or [self.toolchain.probe], env, self.directory / f"{self.started}.log"
        )
        self.cleanup.callback(probe.close)
        return probe

    def read(self):
        return amvgpu.read_accounts(self.accounts, Path("/proc"))


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    if build.find_compiler() is None:
        pytest.skip("libamvgpu's tests need a C compiler")
    return Toolchain(tmp_path_factory.mktemp("amvgpu"))


@pytest.fixture
def container(toolchain, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Container(toolchain, tmp_path, cleanup)


@pytest.fixture(scope="session")
def unshare():
    """The start of a command that runs a program as PID 1, with mounts of its own."""
    command = [shutil.which("unshare") or "unshare", "--pid", "--kill-child", "--mount-proc"]
    command += ["--map-root-user"] if os.geteuid() else []
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("PID and mount namespaces cannot be created here")
    return command
