"""Finds the library that the package's build compiled, or says why there is none."""

from dataclasses import dataclass
from pathlib import Path


class LibraryMissingError(Exception):
    """This installation has no libamvgpu.so. The message says why and what to do."""


@dataclass(frozen=True)
class Library:
    path: Path
    # The name to install it under. It follows the content, so that an upgrade never rewrites
    # a file that running containers have mapped.
    name: str


def find_library(directory: Path = Path(__file__).parent) -> Library:
    import hashlib  # it loads OpenSSL's digests, which a node without slices can do without

    path = directory / "libamvgpu.so"
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise LibraryMissingError(
            f"libamvgpu.so, which enforces a slice's VRAM limit, is missing: "
            f"{_build_failure(directory) or error}. "
            "Install a C compiler (gcc or clang) with the C headers, then reinstall amdgpu-k8s"
        ) from error
    return Library(path, f"libamvgpu-{digest[:16]}.so")


def _build_failure(directory: Path) -> str:
    try:
        return (directory / "unbuilt.txt").read_text(errors="replace").strip()
    except OSError:
        return ""
