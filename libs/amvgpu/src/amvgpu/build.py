"""Compiles libamvgpu.so. In a checkout, `python -m amvgpu.build` rebuilds it in place.

The build backend runs this file before the package is installed, so it imports no sibling.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE.parent / "c"

# The library links nothing, not even libc. It therefore needs no symbol version from the
# container's image, and spares every process the second libc that an audit library brings.
# CFLAGS is ignored for the same reason: hardening flags add calls into libc.
FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden"),
    *("-ffreestanding", "-fno-stack-protector", "-U_FORTIFY_SOURCE"),
    *("-shared", "-nostdlib", "-s", "-Wl,-z,defs,-z,now,-z,relro,-z,noexecstack"),
    *(["-mno-outline-atomics"] if platform.machine() == "aarch64" else []),
)


class BuildError(Exception):
    """The library could not be compiled."""


def find_compiler() -> list[str] | None:
    """The command in $CC, or else the first of the usual compilers that is installed."""
    chosen = shlex.split(os.environ.get("CC", ""))
    candidates = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in candidates if shutil.which(command[0])), None)


def compile_library(output: Path, extra_flags: Sequence[str] = ()) -> None:
    compiler = find_compiler()
    if compiler is None:
        tried = os.environ.get("CC") or "cc, gcc, clang"
        raise BuildError(f"no C compiler was found when the package was built (tried {tried})")
    sources = sorted(source.name for source in SOURCES.glob("*.c"))
    # Renamed into place, because running processes may have the old file mapped.
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        fresh = Path(scratch, output.name).absolute()
        command = [*compiler, *FLAGS, *extra_flags, *sources, "-o", str(fresh)]
        result = subprocess.run(command, cwd=SOURCES, capture_output=True, errors="replace")
        if result.returncode != 0:
            raise BuildError(f"{compiler[0]} could not compile it: {result.stderr.strip()[:2000]}")
        fresh.replace(output)


def build_into(directory: Path) -> Path:
    """Leaves either the library or a note on why there is none, and returns that file."""
    library, note = directory / "libamvgpu.so", directory / "unbuilt.txt"
    try:
        compile_library(library)
    except BuildError as error:
        library.unlink(missing_ok=True)
        note.write_text(f"{error}\n")
        print(f"libamvgpu.so is left out: {error}", file=sys.stderr)
        return note
    note.unlink(missing_ok=True)
    return library


if __name__ == "__main__":
    sys.exit(build_into(PACKAGE).suffix != ".so")
