"""Records as the Verdicts message, which is both what is published and what is stored."""

from collections.abc import Iterable

from amdcore.proto import verdicts_pb2
from amdgpu_health import rules
from amdgpu_health.findings import Finding
from amdgpu_health.record import Fault, Record

HEALTHY, UNHEALTHY, MISSING = "healthy", "unhealthy", "missing"
_UNKNOWN_RULE = rules.Rule("run `amdgpuctl health ack {bdf}` once it is mended", latches=True)


def encode(records: Iterable[Record], policy: rules.Policy) -> verdicts_pb2.Verdicts:
    message = verdicts_pb2.Verdicts()
    for record in records:
        reasons = [_reason(record.bdf, code, f, policy) for code, f in record.faults.items()]
        (message.departed if record.departed else message.gpus).add(
            bdf=record.bdf,
            serial=record.serial,
            unhealthy=not all(reason.warning for reason in reasons),
            reasons=sorted(reasons, key=lambda r: (r.warning, r.first_seen, r.code)),
            devices=record.devices,
            boot_id=record.boot_id,
            baselines=record.baselines,
        )
    return message


def decode(message: verdicts_pb2.Verdicts) -> list[Record]:
    return [
        Record(
            verdict.bdf,
            verdict.serial,
            verdict.devices,
            verdict.boot_id,
            departed,
            {r.code: Fault(Finding(r.message), r.first_seen) for r in verdict.reasons},
            dict(verdict.baselines),
        )
        for departed, verdicts in ((False, message.gpus), (True, message.departed))
        for verdict in verdicts
    ]


def state(verdict: verdicts_pb2.Verdict) -> str:
    if any(reason.code == rules.MISSING and not reason.warning for reason in verdict.reasons):
        return MISSING
    return UNHEALTHY if verdict.unhealthy else HEALTHY


def _reason(bdf: str, code: str, fault: Fault, policy: rules.Policy) -> verdicts_pb2.Reason:
    rule = rules.ALL.get(code, _UNKNOWN_RULE)
    return verdicts_pb2.Reason(
        code=code,
        message=fault.finding.message,
        next_step=rule.next_step.format(bdf=bdf),
        first_seen=fault.first_seen,
        warning=policy.action(code) != rules.WITHDRAW,
        latched=rule.latches,
    )
