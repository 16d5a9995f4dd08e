"""One node's verdicts: each GPU's state, why, since when, and what to do next."""

import time
from typing import Any

from amdcore.proto import verdicts_pb2 as api
from amdgpuctl import output

Json = dict[str, Any]
_STYLES = {"healthy": "green", "warning": "yellow", "cordoned": "yellow"}


def describe(state: api.WatchVerdictsResponse, live: bool) -> Json:
    places = {gpu.bdf: index for index, gpu in enumerate(state.inventory.gpus)}
    return {
        "health_running": live,
        "gpus": [{"index": places.get(v.bdf)} | _verdict(v) for v in state.verdicts.gpus],
        "problems": list(state.problems),
    }


def describe_outcome(outcome: api.Outcome) -> Json:
    return {
        "gpus": [_verdict(verdict) for verdict in outcome.gpus],
        "forgotten": list(outcome.forgotten),
        "not_saved": outcome.not_saved or None,
    }


def _verdict(verdict: api.Verdict) -> Json:
    faults = {reason.code for reason in verdict.reasons if not reason.warning}
    if verdict.unhealthy:
        plain = "cordoned" if faults == {"cordoned"} else "unhealthy"
        state = "missing" if "missing" in faults else plain
    else:
        state = "warning" if verdict.reasons else "healthy"
    return {
        "bdf": verdict.bdf,
        "serial": verdict.serial or None,
        "state": state,
        "withdrawn": verdict.unhealthy,
        "reasons": [
            {
                "code": reason.code,
                "message": reason.message,
                "next_step": reason.next_step,
                "first_seen": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(reason.first_seen)),
                "warning": reason.warning,
                "latched": reason.latched,
            }
            for reason in verdict.reasons
        ],
    }


def has_problem(report: Json) -> bool:
    withdrawn = any(gpu["withdrawn"] for gpu in report["gpus"])
    return withdrawn or bool(report["problems"]) or not report["health_running"]


def show(report: Json) -> None:
    gpus = report["gpus"]
    if gpus:
        output.table(("GPU", "BDF", "SERIAL", "STATE", "REASONS"), map(_row, gpus))
    elif report["health_running"]:
        output.line("This node has no GPU to judge; `amdgpuctl status` says why.")
    for gpu in gpus:
        _show_reasons(gpu)
    for problem in report["problems"]:
        output.line(f"Problem: {problem}.", "yellow")
    if not report["health_running"]:
        stored = "; these are its last verdicts, which stand" if gpus else ""
        output.line(f"amdgpu-health does not answer{stored}.", "yellow")


def show_outcome(report: Json) -> None:
    for gpu in report["gpus"]:
        state = "healthy, with a warning" if gpu["state"] == "warning" else gpu["state"]
        output.line(f"{gpu['bdf']} is {state}", _STYLES.get(gpu["state"], "red"))
        _show_reasons(gpu)
    for bdf in report["forgotten"]:
        output.line(f"{bdf} is no longer expected")
    if report["not_saved"]:
        output.line(f"In force, but a reboot may undo it: {report['not_saved']}.", "yellow")


def _row(gpu: Json) -> tuple[object, ...]:
    state = output.styled(gpu["state"], _STYLES.get(gpu["state"], "red"))
    codes = ", ".join(reason["code"] for reason in gpu["reasons"]) or "-"
    return gpu["index"], gpu["bdf"], gpu["serial"], state, codes


def _show_reasons(gpu: Json) -> None:
    for reason in gpu["reasons"]:
        since = f"since {reason['first_seen']}" + ", latched" * reason["latched"]
        output.line(f"{gpu['bdf']}: {reason['message']} ({since})", "yellow")
        output.line(f"  Next: {reason['next_step']}.")
