"""The operator's rules on which GPUs are sliced, and how."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from amdcore import documents, values
from amdcore.documents import Document
from amdcore.model import Gpu
from amdgpu_plugin import exclusion

T = TypeVar("T")
_MAX_RULES = 256
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_RESOURCE = re.compile(rf"{_LABEL}(\.{_LABEL})+/[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?", re.ASCII)
# The name is also that of a socket, whose path in the kubelet's directory has 107 bytes at most.
_MAX_RESOURCE = 63


@dataclass(frozen=True)
class Rule:
    gpus: tuple[str, ...] = ()  # selectors; none for every GPU
    slices: int = 0  # 0 leaves them whole
    resource: str = ""
    time_share: bool = False


def resource_name(value: Document) -> str:
    name = values.text(value)
    if len(name) > _MAX_RESOURCE or not _RESOURCE.fullmatch(name) or "kubernetes.io/" in name:
        raise ValueError(
            f"expected a name such as amd.com/gpu-small, of up to {_MAX_RESOURCE} characters and "
            f"outside kubernetes.io, not {name[:100]!r}"
        )
    return name


def parse(value: Document) -> tuple[Rule, ...]:
    """A list of rules, or the same as text, which is how a flag or a variable gives it."""
    if isinstance(value, str):
        value = documents.parse(value.encode(errors="replace"), "the text") or []
    if not isinstance(value, list) or len(value) > _MAX_RULES:
        raise ValueError(f"expected a list of up to {_MAX_RULES} rules, such as `- slices: 4`")
    return tuple(_rule(entry, f"rule {n}") for n, entry in enumerate(value, 1))


def _rule(entry: Document, where: str) -> Rule:
    given = documents.mapping(entry, where, ("gpus", "slices", "resource", "time-share"))
    if given.get("slices") in (None, ""):
        raise ValueError(f"{where}: needs `slices`, which is 0 for GPUs that stay whole")

    def read(key: str, reader: Callable[[Document], T], default: T) -> T:
        try:
            return default if given.get(key) in (None, "") else reader(given[key])
        except ValueError as error:
            raise ValueError(f"{where}: {key}: {error}") from None

    rule = Rule(
        read("gpus", exclusion.parse, ()),
        read("slices", values.count, 0),
        read("resource", resource_name, ""),
        read("time-share", values.boolean, False),
    )
    if "gpus" in given and not rule.gpus:
        raise ValueError(f"{where}: `gpus` is empty; leave it out to mean every GPU")
    if not rule.slices and (rule.resource or rule.time_share):
        raise ValueError(f"{where}: `resource` and `time-share` need `slices` above 0")
    return rule


def rule_for(gpu: Gpu, rules: Sequence[Rule]) -> Rule:
    """The first that matches, so no GPU is offered in two ways."""
    for rule in rules:
        if not rule.gpus or any(exclusion.matches(selector, gpu) for selector in rule.gpus):
            return rule
    return Rule()
