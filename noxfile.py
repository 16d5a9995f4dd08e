"""Every check, as a nox session. They run in the environment that ./dev made."""

import subprocess

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests"]

SUITES = {
    "amdcore": "libs/amdcore",
    "amdsim": "libs/amdsim",
    "amvgpu": "libs/amvgpu",
    "plugin": "services/plugin",
    "partitioner": "services/partitioner",
    "health": "services/health",
    "metricssvc": "services/metricssvc",
    "cli": "cli",
    "system": "tests/system",
}


def _pytest(session: nox.Session, *paths: str) -> None:
    # More workers than cores, since these tests mostly wait for other processes.
    session.run("pytest", "--numprocesses=4", "--dist=worksteal", *paths, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Every suite that needs no root and no cluster."""
    _pytest(session, *SUITES.values())


def _add_suite(name: str, path: str) -> None:
    def suite(session: nox.Session) -> None:
        _pytest(session, path)

    suite.__doc__ = f"The tests in {path}."
    nox.session(name=name)(suite)


for _name, _path in SUITES.items():
    _add_suite(_name, _path)


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and the direction of imports."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session: nox.Session) -> None:
    """mypy --strict over the source."""
    session.run("mypy")


@nox.session
def proto(session: nox.Session) -> None:
    """The contracts' style, their compatibility with earlier ones, and the generated stubs."""
    session.run("buf", "lint")
    session.run("buf", "format", "--diff", "--exit-code")
    session.run("python", "proto/generate.py", "--check")
    for base in session.posargs or _earlier_contracts():
        session.run("buf", "breaking", "--against", f".git#ref={base}")


def _earlier_contracts() -> list[str]:
    """Every commit that changed a contract, so that a break cannot hide behind a later commit."""
    command = ["git", "log", "--first-parent", "--format=%H", "--", "proto/*.proto"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@nox.session
def e2e(session: nox.Session) -> None:
    """The services under a real kubelet and API server. Needs root."""
    session.run("pytest", "--timeout=900", "--durations=10", *(session.posargs or ["tests/e2e"]))


@nox.session
def bench(session: nox.Session) -> None:
    """One table of measurements. After `--`: benchmark names, and --peer PATH."""
    session.run("python", "-m", "benchmarks", *session.posargs)
