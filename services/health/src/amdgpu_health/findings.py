"""What one look at a GPU says, rule by rule. Nothing here remembers or reads anything."""

from collections.abc import Mapping
from dataclasses import dataclass

from amdcore.model import Inventory
from amdgpu_health import rules
from amdgpu_health.probe import Reading


@dataclass(frozen=True)
class Finding:
    message: str
    # A standing fault takes a new message only with a new subject, so a drifting figure is quiet.
    subject: str = ""
    patience: float = 0.0  # seconds that it must last, even under a rule with a shorter delay


Findings = dict[str, Finding | None]  # None: found well. A rule that is left out is unknown.
DRIVERLESS = ("other-driver", "unbound", "no-driver")  # the inventory's problems
_COUNTED = {
    "ecc": "uncorrectable ECC errors",
    "correctable": "correctable ECC errors",
    "fatal-event": "RAS events",
    "poison": "poison events",
    "aer": "PCIe errors",
}


def presence(inventory: Inventory, bdf: str) -> Findings:
    gpu = inventory.gpu(bdf)
    problems = {problem.code: problem for problem in inventory.problems if problem.bdf == bdf}
    unreadable = any(problem.code == "kfd-unreadable" for problem in inventory.problems)
    if "not-in-kfd" in problems and not unreadable:
        # KFD drops every GPU for a moment whenever one of them is repartitioned.
        return {rules.MISSING: Finding(problems["not-in-kfd"].message, "not-in-kfd", patience=3)}
    causes = ("no-drm-device",) if gpu else DRIVERLESS
    if cause := next((code for code in causes if code in problems), None):
        return {rules.MISSING: Finding(problems[cause].message, cause)}
    if gpu is None:
        return {rules.MISSING: Finding("the GPU is no longer on the PCI bus", "gone")}
    # Without devices and without such a cause, it is this process that cannot see them.
    return {rules.MISSING: None} if gpu.devices else {}


def of_counters(
    counters: Mapping[str, int], baselines: Mapping[str, int], policy: rules.Policy
) -> Findings:
    excess: dict[str, dict[str, int]] = {}
    for key, count in counters.items():
        code, _, part = key.partition(".")
        parts = excess.setdefault(code, {})
        if count and (new := count - baselines.get(key, 0)) > 0:
            parts[part] = new
    found: Findings = dict.fromkeys(excess)
    if len(pages := excess.pop("bad-pages", {})) > policy.threshold("bad-pages"):
        message = f"{len(pages)} bad page(s) of VRAM could not be retired"
        found["bad-pages"] = Finding(message, message)
    for code, parts in excess.items():
        if over := sorted(
            part for part, new in parts.items() if new > policy.threshold(code, part)
        ):
            message = f"{_COUNTED[code]}: " + ", ".join(f"{parts[part]} {part}" for part in over)
            found[code] = Finding(message, message if rules.RULES[code].latches else str(over))
    return found


def of_sensors(reading: Reading, policy: rules.Policy) -> Findings:
    found: Findings = {}
    if reading.stuck is not None:
        stuck = reading.stuck
        found["reset"] = Finding(f"a reset does not end: {stuck}", stuck) if stuck else None
    if reading.temperatures is not None:
        found["temperature"] = None
        for sensor, degrees in reading.temperatures:
            limit = policy.threshold("temperature", sensor.name) or sensor.critical
            if limit and degrees >= limit:
                message = f"the {sensor.name} reached {degrees:.0f} C; its limit is {limit:g} C"
                found["temperature"] = Finding(message)
                break
    if reading.links_down is not None:
        links = ", ".join(map(str, reading.links_down))
        found["xgmi"] = Finding(f"XGMI link {links} is down", links) if links else None
    if reading.throttled is not None:
        percent, cause = max(((p, c) for c, p in reading.throttled.items()), default=(0, ""))
        throttled = percent > policy.threshold("throttling")
        found["throttling"] = (
            Finding(f"throttled {percent:.0f}% of the time ({cause})") if throttled else None
        )
    return found


def of_injection(counts: Mapping[str, int], policy: rules.Policy) -> Findings:
    over = [f"{n} {block}" for block, n in counts.items() if n > policy.threshold("ecc", block)]
    message = f"pretended uncorrectable ECC errors: {', '.join(sorted(over))}"
    return {rules.INJECTED: Finding(message, message) if over else None}
