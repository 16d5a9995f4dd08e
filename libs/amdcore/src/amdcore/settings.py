"""A service's settings, declared once as a dataclass and read from three places.

A flag beats the environment, which beats the `--config` file. Flags follow Go's rules, as those
of the programs that we replace do (`-x=v`, `--x v`, `-x=false`), which argparse cannot express.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from amdcore import documents, values
from amdcore.documents import Document
from amdcore.errors import BadInput

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    parse: Callable[[Document], Any]
    help: str
    flags: tuple[str, ...]
    env: tuple[str, ...]


def setting(
    default: T,
    parse: Callable[[Document], T],
    help: str,
    *,
    flags: tuple[str, ...] = (),
    env: tuple[str, ...] = (),
) -> T:
    """A field `some_name` is `--some-name`, `AMDGPU_SOME_NAME` and the file's `some-name`.

    `flags` and `env` are further names for it; an AMDGPU_ one in `env` replaces the usual one.
    A field without help is accepted but not listed.
    """
    return field(default=default, metadata={"option": Option(parse, help, flags, env)})


@dataclass(frozen=True)
class Settings:
    """What every service takes."""

    config: Path | None = setting(None, values.path, "a YAML or JSON file of these settings")
    host_root: Path = setting(Path("/"), values.path, "where the host's file system is mounted")
    listen: tuple[str, int] | None = setting(
        None, values.address, "HOST:PORT for /metrics, /healthz and /readyz"
    )
    kubeconfig: Path | None = setting(
        None, values.path, "credentials for the API server (default: the pod's own, or none)"
    )
    node_name: str = setting("", values.text, "this node's name", env=("NODE_NAME", "DS_NODE_NAME"))
    log_level: str = setting(
        "info", values.one_of("debug", "info", "warning", "error"), "debug, info, warning or error"
    )
    log_format: str = setting("text", values.one_of("text", "json"), "text or json")


S = TypeVar("S", bound=Settings)

# glog's and klog's flags, which existing manifests pass. They change nothing.
_GO_LOG_SWITCHES = (
    "logtostderr alsologtostderr skip_headers skip_log_headers one_output add_dir_header"
)
_GO_LOG_VALUES = "v vmodule stderrthreshold log_dir log_file log_link log_backtrace_at logbuflevel"
_IGNORED = {
    **dict.fromkeys(_GO_LOG_SWITCHES.split(), Option(values.boolean, "", (), ())),
    **dict.fromkeys(_GO_LOG_VALUES.split(), Option(values.text, "", (), ())),
}


def options(cls: type[Settings]) -> dict[str, Option]:
    return {entry.name: entry.metadata["option"] for entry in fields(cls)}


def flag(name: str) -> str:
    return name.replace("_", "-")


def variable(name: str) -> str:
    return f"AMDGPU_{name.upper()}"


def variables(name: str, option: Option) -> tuple[str, ...]:
    renamed = any(alias.startswith("AMDGPU_") for alias in option.env)
    return option.env if renamed else (variable(name), *option.env)


def load(cls: type[S], argv: Sequence[str], environ: Mapping[str, str]) -> S:
    known = options(cls)
    chosen: dict[str, Any] = {}
    for name, option in known.items():
        source = next((key for key in variables(name, option) if environ.get(key)), None)
        if source:
            chosen[name] = (environ[source], source)
    chosen |= _from_flags(known, argv)
    if "config" in chosen:
        chosen = dict(_from_file(known, _parse(known["config"], *chosen["config"]))) | chosen
    return cls(**{name: _parse(known[name], *given) for name, given in chosen.items()})


def _parse(option: Option, value: Document, source: str) -> Any:
    try:
        return option.parse(value)
    except (ValueError, BadInput) as error:
        raise BadInput(f"{source}: {error}") from None


def _spellings(known: Mapping[str, Option]) -> dict[str, str]:
    return {_bare(alias): name for name, option in known.items() for alias in (name, *option.flags)}


def _bare(name: str) -> str:
    return re.sub("[-_]", "", name).lower()


def _from_flags(known: Mapping[str, Option], argv: Sequence[str]) -> dict[str, tuple[str, str]]:
    accepted = _IGNORED | dict(known)
    spellings = _spellings(accepted)
    found: dict[str, tuple[str, str]] = {}
    arguments = iter(argv)
    for argument in arguments:
        written, equals, value = argument.partition("=")
        if not written.startswith("-"):
            raise BadInput(f"unexpected argument {argument!r}; settings are given as --name=value")
        name = spellings.get(_bare(written))
        if name is None:
            raise BadInput(documents.unknown("flag", written, (f"--{flag(n)}" for n in known)))
        if not equals:
            following = "true" if accepted[name].parse is values.boolean else next(arguments, None)
            if following is None:
                raise BadInput(f"{written} needs a value")
            value = following
        if name in found and accepted[name].parse is values.words:
            value = f"{found[name][0]},{value}"
        if name in known:
            found[name] = (value, written)
    return found


def _from_file(known: Mapping[str, Option], path: Path) -> Iterator[tuple[str, Any]]:
    spellings = _spellings({name: option for name, option in known.items() if name != "config"})
    seen: dict[str, str] = {}
    for key, value in documents.mapping(documents.load(path), str(path)).items():
        if key == "version":
            if value not in ("1", "1.0", "v1"):
                raise BadInput(f"{path}: version {value!r} is not known; this release reads 1")
            continue
        name = spellings.get(_bare(key))
        if name is None:
            raise BadInput(
                f"{path}: {documents.unknown('key', key, map(flag, spellings.values()))}"
            )
        if seen.setdefault(name, key) != key:
            raise BadInput(f"{path}: {seen[name]!r} and {key!r} are the same setting")
        if value is not None:
            yield name, (value, f"{path}: {key}")


def describe(cls: type[Settings]) -> str:
    """The list of settings for `--help`."""
    lines = []
    for entry in fields(cls):
        option: Option = entry.metadata["option"]
        if option.help:
            default = entry.default
            shown = isinstance(default, str | int | float | Path) and default != ""
            lines.append(f"  --{flag(entry.name)}  [{', '.join(variables(entry.name, option))}]")
            text = str(default).lower() if isinstance(default, bool) else default
            lines.append(f"      {option.help}" + (f" (default: {text})" if shown else ""))
    return "\n".join(lines)
