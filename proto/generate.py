"""Generates amdcore.proto from the contracts here; with --check, fails if it is out of date."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

CONTRACTS = Path(__file__).resolve().parent
PACKAGE = CONTRACTS.parent / "libs/amdcore/src/amdcore/proto"
# protoc names Python packages after proto directories; all stubs live in one package instead.
OWN_IMPORT = re.compile(r"^from (?!google)[\w.]+ import (\w+_pb2)\b", re.MULTILINE)


def generate() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{CONTRACTS}"]
        command += [
            f"--python_out={out}",
            f"--grpc_python_out={out}",
            f"--mypy_out=quiet:{out}",
            f"--mypy_grpc_out=quiet:{out}",
        ]
        command += [
            f"--plugin=protoc-gen-{name}={Path(sys.executable).parent}/protoc-gen-{name}"
            for name in ("mypy", "mypy_grpc")
        ]
        subprocess.run([*command, *sorted(map(str, CONTRACTS.rglob("*.proto")))], check=True)
        return {
            path.name: OWN_IMPORT.sub(r"from amdcore.proto import \1", path.read_text())
            for path in Path(out).rglob("*_pb2*")
        }


def main() -> int:
    wanted = generate()
    present = {path.name: path.read_text() for path in PACKAGE.glob("*_pb2*")}
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if "--check" in sys.argv:
        for name in stale:
            print(f"{name} is out of date: run ./dev python proto/generate.py", file=sys.stderr)
        return 1 if stale else 0
    for name in stale:
        if name in wanted:
            (PACKAGE / name).write_text(wanted[name])
        else:
            (PACKAGE / name).unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
