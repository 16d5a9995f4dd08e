"""The profile file of AMD's config manager. A mistake in one profile spoils only that one."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from amdcore import asics, documents, values
from amdcore.documents import Document
from amdcore.errors import BadInput
from amdgpu_partitioner import status
from amdgpu_partitioner.status import Refusal

_PROFILES, _UNITS = "gpu-config-profiles", "gpuClientSystemdServices"
_COMPUTE, _MEMORY, _COUNT = "computePartition", "memoryPartition", "numGPUsAssigned"
_KEYS = (_PROFILES, _UNITS, _COMPUTE, _MEMORY, _COUNT, "names", "profiles", "skippedGPUs", "ids")
_MEMORY_MODES = ("NPS1", "NPS2", "NPS3", "NPS4", "NPS6", "NPS8")
_UNIT = re.compile(r"[\w:.@\\-]{1,240}", re.ASCII)
_UNIT_LIMIT = 64


@dataclass(frozen=True)
class Group:
    compute: str
    memory: str | None  # None keeps each GPU's own
    count: int = 0  # 0 takes the GPUs that remain


@dataclass(frozen=True)
class Profile:
    groups: tuple[Group, ...]
    skipped: tuple[int, ...] = ()
    units: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(describe(self)).encode()).hexdigest()[:12]

    @property
    def positional(self) -> bool:
        """Whether it matters which GPU has which index."""
        return bool(self.skipped) or any(group.count for group in self.groups)


@dataclass(frozen=True)
class Library:
    source: str
    profiles: Mapping[str, Profile | Refusal] = field(default_factory=dict)
    broken: Refusal | None = None
    content: bytes | None = None  # None when the file could not be read

    def get(self, name: str) -> Profile | Refusal:
        if found := self.broken or self.profiles.get(name):
            return found
        message = f"{self.source}: {documents.unknown('profile', name, self.profiles)}"
        return Refusal(status.NO_PROFILE, message)


class _WrongType(BadInput):
    """AMD's config manager gives this a reason of its own."""


def parse(content: bytes, source: str) -> Library:
    try:
        if (document := documents.parse(content, source)) is None:
            raise BadInput(f"{source}: it is empty")
        top = _keys(document, source, _PROFILES, _UNITS)
        units = _units(top.get(_UNITS), f"{source}: {_UNITS}")
        named = documents.mapping(top.get(_PROFILES), f"{source}: {_PROFILES}")
    except BadInput as error:
        twice = re.search(r"key '(.*)' appears twice$", str(error))
        reason = status.DUPLICATE if twice and twice[1] not in _KEYS else status.BAD_FILE
        return Library(source, broken=Refusal(reason, str(error)), content=content)
    found: dict[str, Profile | Refusal] = {}
    for name, body in named.items():
        try:
            found[name] = _profile(body, f"{source}: profile {name[:100]!r}", units)
        except BadInput as error:
            reason = status.BAD_FILE if isinstance(error, _WrongType) else status.BAD_PROFILE
            found[name] = Refusal(reason, str(error))
    return Library(source, found, content=content)


def _profile(body: Document, where: str, units: tuple[str, ...]) -> Profile:
    entries = _keys(body, where, "profiles", "skippedGPUs")
    place = f"{where}: skippedGPUs"
    ids = _list(_keys(entries.get("skippedGPUs"), place, "ids").get("ids"), f"{place}.ids")
    skipped = sorted(_count(id, f"{place}.ids") for id in ids)
    if len(set(skipped)) < len(skipped):
        raise BadInput(f"{place}.ids: an index appears twice")
    listed = _list(entries.get("profiles"), f"{where}: profiles")
    groups = tuple(_group(item, f"{where}: profiles[{n}]") for n, item in enumerate(listed))
    if not groups:
        raise BadInput(f"{where}: `profiles` needs at least one group")
    if sum(not group.count for group in groups) > 1:
        raise BadInput(f"{where}: only one group may leave out {_COUNT}")
    if len(modes := sorted({str(group.memory) for group in groups})) > 1:
        raise BadInput(f"{where}: names {' and '.join(modes)}, but a node has one memory mode")
    return Profile(groups, tuple(skipped), units)


def _group(body: Document, where: str) -> Group:
    entries = _keys(body, where, _COMPUTE, _MEMORY, _COUNT)

    def mode(key: str, choices: tuple[str, ...]) -> str:
        value = entries.get(key)
        if not isinstance(value, str) or value.strip().upper() not in choices:
            given = "it is missing" if value is None else f"not {str(value)[:40]!r}"
            raise BadInput(f"{where}: {key}: expected one of {', '.join(choices)}; {given}")
        return value.strip().upper()

    count = entries.get(_COUNT)
    return Group(
        mode(_COMPUTE, asics.COMPUTE_MODES),
        mode(_MEMORY, _MEMORY_MODES),
        0 if count is None else _count(count, f"{where}: {_COUNT}"),
    )


def _units(body: Document, where: str) -> tuple[str, ...]:
    names = []
    for name in _list(_keys(body, where, "names").get("names"), f"{where}.names"):
        if not isinstance(name, str) or not _UNIT.fullmatch(name.strip()):
            raise BadInput(f"{where}.names: {str(name)[:100]!r} is not a unit's name")
        names.append(name.strip().removesuffix(".service") + ".service")
    if len(names) > _UNIT_LIMIT:
        raise BadInput(f"{where}.names: more than {_UNIT_LIMIT} units")
    return tuple(dict.fromkeys(names))


def _keys(body: Document, where: str, *valid: str) -> dict[str, Document]:
    """Keys match in any case, as they do for AMD's config manager."""
    spellings, found = {key.lower(): key for key in valid}, {}
    for written, value in documents.mapping(body, where).items():
        if (key := spellings.get(written.strip().lower())) is None:
            raise BadInput(f"{where}: {documents.unknown('key', written, valid)}")
        if key in found:
            raise BadInput(f"{where}: key {key!r} appears twice")
        found[key] = value
    return found


def _list(value: Document, where: str) -> list[Document]:
    if not isinstance(value, list | None):
        raise _WrongType(f"{where}: expected a list")
    return value or []


def _count(value: Document, where: str) -> int:
    try:
        return values.count(re.sub(r"\.0+$", "", values.text(value)))
    except ValueError as error:
        raise _WrongType(f"{where}: {str(error)[:200]}") from None


def describe(profile: Profile) -> dict[str, object]:
    groups = [
        {_COMPUTE: group.compute, _MEMORY: group.memory}
        | ({_COUNT: group.count} if group.count else {})
        for group in profile.groups
    ]
    skipped = {"skippedGPUs": {"ids": list(profile.skipped)}} if profile.skipped else {}
    return {**skipped, "profiles": groups}


def dump(named: Mapping[str, Profile], units: Iterable[str] = ()) -> str:
    """A file that `parse` and AMD's config manager both read."""
    top: dict[str, object] = {_PROFILES: {name: describe(p) for name, p in named.items()}}
    if names := list(units):
        top[_UNITS] = {"names": names}
    return json.dumps(top, indent=2)
