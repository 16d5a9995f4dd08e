"""The health service's settings, and the thresholds in the exporter's config.json."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from amdcore import documents, exporter, values
from amdcore.documents import Document
from amdcore.driver import ras
from amdcore.settings import setting
from amdgpu_health import rules

T = TypeVar("T")
_THRESHOLDS = (
    *(code for code, rule in rules.RULES.items() if rule.threshold is not None),
    *(f"{code}.{block}" for code in ("ecc", "correctable") for block in ras.BLOCKS),
    *(f"temperature.{sensor}" for sensor in ("edge", "junction", "memory")),
)
_SHORTEST_INTERVAL = 0.01


def _pairs(
    names: Iterable[str], parse: Callable[[Document], T]
) -> Callable[[Document], tuple[tuple[str, T], ...]]:
    """Reads a mapping, or `name=value` pairs with commas."""

    def read(given: Document) -> tuple[tuple[str, T], ...]:
        if not isinstance(given, dict):
            split = [word.partition("=") for word in values.words(given)]
            if bare := [name for name, equals, _ in split if not equals]:
                raise ValueError(f"expected RULE=VALUE, not {bare[0]!r}")
            given = {name: value for name, _, value in split}
        found = []
        for written, value in given.items():
            if (name := written.strip().lower()) not in names:
                raise ValueError(documents.unknown("rule", name, names))
            try:
                found.append((name, parse(value)))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return tuple(found)

    return read


def _action(value: Document) -> str:
    # Helm and other YAML 1.1 writers turn a bare `off` into false.
    return values.one_of(rules.OFF, rules.WARN, rules.WITHDRAW)(
        rules.OFF if value == "false" else value
    )


def _interval(value: Document) -> float:
    if (seconds := values.seconds(value)) < _SHORTEST_INTERVAL:
        raise ValueError("expected at least 10ms")
    return seconds


@dataclass(frozen=True)
class HealthSettings(exporter.ExporterSettings):
    health_rules: tuple[tuple[str, str], ...] = setting(
        (),
        _pairs(rules.RULES, _action),
        f"RULE=off, warn or withdraw, with commas. Rules: {', '.join(rules.RULES)}",
    )
    health_thresholds: tuple[tuple[str, float], ...] = setting(
        (), _pairs(_THRESHOLDS, values.number), "RULE=NUMBER, such as ecc.umc=2,temperature=95"
    )
    health_delays: tuple[tuple[str, float], ...] = setting(
        (),
        _pairs(rules.RULES, values.seconds),
        "RULE=DURATION that a fault must last, such as reset=2m",
    )
    health_recovery: float = setting(
        10.0, values.seconds, "seconds that a passing fault must be gone"
    )
    health_interval: float = setting(1.0, _interval, "seconds between reads of the cheap signals")
    health_ras_interval: float = setting(
        5.0, _interval, "seconds between reads of the RAS counters, processes and AMD's exporter"
    )
    health_boot_grace: float = setting(
        120.0, values.seconds, "seconds that a GPU may take to appear after a reboot"
    )
    health_labels: bool = setting(
        True, values.boolean, "write the exporter's node labels for unhealthy GPUs"
    )
    pulse: float = setting(0.0, values.seconds, "")

    def policy(self, from_exporter: dict[str, float]) -> rules.Policy:
        own = dict(self.health_thresholds)
        thresholds = own if "ecc" in own else from_exporter | own
        return rules.Policy(
            dict(self.health_rules), thresholds, dict(self.health_delays), self.health_recovery
        )


def exporter_thresholds(config: Document) -> dict[str, float]:
    key = "GPUConfig.HealthThresholds"
    names = documents.mapping(exporter.lookup(config, key, lambda value: value, None), key)
    return {
        f"ecc.{block}": exporter.lookup(config, f"{key}.{name}", values.count, 0)
        for name in names
        if (block := exporter.ecc_block(name))
    }
