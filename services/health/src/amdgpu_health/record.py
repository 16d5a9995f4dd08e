"""What is remembered of one GPU, and how findings change it: debouncing, latching, baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from amdgpu_health import rules
from amdgpu_health.findings import Finding, Findings


@dataclass(frozen=True)
class Fault:
    finding: Finding
    first_seen: float  # by the wall clock


@dataclass(frozen=True)
class Episode:
    """Lasts from a bad look until the GPU has been well for the recovery time.

    A single bad look thus never outlasts a delay, and a flapping signal is one episode.
    """

    began: float
    well_since: float | None = None


@dataclass(frozen=True)
class Record:
    """Two records are equal when they would be stored and published alike."""

    bdf: str
    serial: str = ""
    devices: int = 0
    boot_id: str = ""
    departed: bool = False
    faults: Mapping[str, Fault] = field(default_factory=dict)
    baselines: Mapping[str, int] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict, compare=False)  # as last read
    episodes: Mapping[str, Episode] = field(default_factory=dict, compare=False)


def counted(record: Record, counters: Mapping[str, int]) -> Record:
    """A counter below its baseline has started again, as it does when the driver is reloaded."""
    if counters.items() <= record.counters.items():
        return record
    baselines = {key: n for key, n in record.baselines.items() if counters.get(key, n) >= n}
    return replace(record, baselines=baselines, counters={**record.counters, **counters})


def rebooted(record: Record, boot_id: str) -> Record:
    """Only the bad pages, which the GPU keeps in EEPROM, are counted across boots."""
    kept = {key: n for key, n in record.baselines.items() if key.startswith("bad-pages.")}
    return replace(record, boot_id=boot_id, baselines=kept, counters={})


def unbound(record: Record) -> Record:
    """The driver counts from when it binds a GPU. AER is the PCI core's, and runs on."""

    def kept(counts: Mapping[str, int]) -> dict[str, int]:
        return {key: n for key, n in counts.items() if key.startswith(("bad-pages.", "aer."))}

    return replace(record, baselines=kept(record.baselines), counters=kept(record.counters))


def judged(
    record: Record, findings: Findings, policy: rules.Policy, now: float, wall: float
) -> Record:
    if not (record.faults or record.episodes or any(findings.values())):
        return record
    faults, episodes = dict(record.faults), dict(record.episodes)
    for code in findings.keys() | faults.keys() | episodes.keys():
        finding, fault, episode = findings.get(code), faults.get(code), episodes.pop(code, None)
        began = episode.began if episode else now
        if policy.action(code) == rules.OFF:
            faults.pop(code, None)
        elif finding:
            episodes[code] = Episode(began)
            if fault and fault.finding.subject != finding.subject:
                faults[code] = Fault(finding, fault.first_seen)
            elif not fault and now - began >= max(policy.delay(code), finding.patience):
                faults[code] = Fault(finding, wall - (now - began))
        elif fault and (code not in findings or rules.ALL[code].latches):
            continue  # it stands: not knowing is no sign of health
        elif fault or episode:
            since = now if episode is None or episode.well_since is None else episode.well_since
            if code not in rules.REQUESTED and now - since < policy.recovery:
                episodes[code] = Episode(began, since)
            else:
                faults.pop(code, None)
    return replace(record, faults=faults, episodes=episodes)


def acknowledged(record: Record) -> Record:
    """A passing fault keeps its episode, so one that is still there is back at the next look."""
    known = {**record.baselines, **record.counters}
    return replace(
        record,
        faults={code: fault for code, fault in record.faults.items() if code == rules.CORDONED},
        baselines={key: count for key, count in known.items() if count},
    )


def cordoned(record: Record, note: str | None, wall: float) -> Record:
    """A note of None lifts the cordon."""
    faults = dict(record.faults)
    old = faults.pop(rules.CORDONED, None)
    if note is not None:
        finding = Finding("cordoned by an operator" + (f": {note}" if note else ""))
        faults[rules.CORDONED] = Fault(finding, old.first_seen if old else wall)
    return replace(record, faults=faults)
