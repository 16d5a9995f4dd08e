"""The rules by which a GPU is judged, and an operator's changes to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

OFF, WARN, WITHDRAW = "off", "warn", "withdraw"
CORDONED, INJECTED, MISSING = "cordoned", "injected", "missing"
_ACK = "then run `amdgpuctl health ack {bdf}`"
_RESET = f"drain the GPU and reset it or reboot, {_ACK}; replace it if this recurs"


@dataclass(frozen=True)
class Rule:
    next_step: str
    action: str = WITHDRAW
    latches: bool = False
    threshold: float | None = None  # a fault lies above it; None where the rule takes none
    delay: float = 0.0  # for how many seconds a fault must last or keep recurring


RULES = {
    MISSING: Rule(
        "check the kernel log and the card; if it was removed on purpose, "
        "run `amdgpuctl health ack {bdf}`"
    ),
    "ecc": Rule(_RESET, latches=True, threshold=0),
    "fatal-event": Rule(_RESET, latches=True, threshold=0),
    "poison": Rule(_RESET, latches=True, threshold=0),
    "bad-pages": Rule(f"have the GPU's memory serviced, {_ACK}", latches=True, threshold=0),
    "aer": Rule(f"check the card's seating and its PCIe link, {_ACK}", latches=True, threshold=0),
    "xgmi": Rule("check the kernel log; reset the hive or reboot", delay=3),
    # A threshold of 0 stands for each sensor's own critical limit.
    "temperature": Rule("check the fans and the airflow", threshold=0, delay=30),
    "reset": Rule("check the kernel log; reboot if the GPU does not come back", delay=60),
    "foreign-vram": Rule("end the process, or run it in a pod", WARN, threshold=1024, delay=60),
    "exporter": Rule(f"see the exporter's log for its reason; if it no longer runs, {_ACK}"),
    "throttling": Rule("check the cooling and the power cap", WARN, threshold=50, delay=30),
    "correctable": Rule(
        "watch whether the count grows; `amdgpuctl health ack {bdf}` starts it anew",
        WARN,
        threshold=0,
    ),
}
# What an operator asks for cannot be tuned, and takes effect at once.
REQUESTED = {
    CORDONED: Rule("run `amdgpuctl uncordon {bdf}`"),
    INJECTED: Rule("call SetError with a count of 0, or run `amdgpuctl health ack {bdf}`"),
}
ALL = RULES | REQUESTED


@dataclass(frozen=True)
class Policy:
    actions: Mapping[str, str] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by rule, or rule.block
    delays: Mapping[str, float] = field(default_factory=dict)
    recovery: float = 10.0

    def action(self, code: str) -> str:
        # A fault stored by a later release, whose rule is unknown here, keeps its GPU withdrawn.
        return self.actions.get(code) or (ALL[code].action if code in ALL else WITHDRAW)

    def threshold(self, code: str, part: str = "") -> float:
        general = self.thresholds.get(code, RULES[code].threshold or 0)
        return self.thresholds.get(f"{code}.{part}", general)

    def delay(self, code: str) -> float:
        return self.delays.get(code, ALL[code].delay)
