"""Build hook that puts libamvgpu.so in the package, or a note on why it could not be compiled."""

import runpy
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).parent / "src" / "amvgpu"


class LibraryHook(BuildHookInterface):
    scratch: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_into = runpy.run_path(str(PACKAGE / "build.py"))["build_into"]
        if version == "editable":
            build_into(PACKAGE)
            return
        self.scratch = Path(tempfile.mkdtemp(prefix="amvgpu-"))
        built = build_into(self.scratch)
        build_data["force_include"][str(built)] = f"amvgpu/{built.name}"
        if built.suffix == ".so":
            # Tied to the processor, but to no Python version: Python never loads it.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
