"""The chain's links, what was found at each, and how that is shown."""

from dataclasses import asdict, dataclass, field
from typing import Any

from amdgpuctl import output

Json = dict[str, Any]
PCI, DRIVER, KFD, NODES, SERVICES, KUBELET, ALLOCATABLE = LINKS = (
    *("PCI", "driver", "KFD", "device nodes"),
    *("services", "kubelet", "allocatable"),
)


@dataclass(frozen=True)
class Finding:
    link: str
    code: str
    message: str
    remedy: str
    warning: bool = False  # GPUs still reach pods


@dataclass
class Report:
    seen: dict[str, str] = field(
        default_factory=dict
    )  # by link; one that is absent was not checked
    findings: list[Finding] = field(default_factory=list)
    # For the checks that need the API server.
    offered: dict[str, int] | None = None
    cdi: bool | None = None


def describe(report: Report) -> Json:
    findings = sorted(report.findings, key=lambda found: (found.warning, LINKS.index(found.link)))

    def state(link: str) -> str:
        kinds = {found.warning for found in findings if found.link == link}
        if kinds:
            return "broken" if False in kinds else "warning"
        return "ok" if link in report.seen else "not checked"

    return {
        "first_broken": next((found.link for found in findings if not found.warning), None),
        "links": [{"name": n, "state": state(n), "seen": report.seen.get(n)} for n in LINKS],
        "findings": [asdict(found) for found in findings],
        "offered": report.offered,
        "cdi": report.cdi,
    }


def restore(stated: Json) -> Report:
    if any(found["link"] not in LINKS for found in stated["findings"]):
        raise ValueError("an unknown link")
    seen = {link["name"]: link["seen"] for link in stated["links"] if link["seen"] is not None}
    return Report(
        seen, [Finding(**found) for found in stated["findings"]], stated["offered"], stated["cdi"]
    )


def conclude(report: Report, form: str) -> int:
    stated = describe(report)
    if form == "json":
        output.as_json(stated)
        return int(stated["first_broken"] is not None)
    rows = ((n["name"], output.state(n["state"]), n["seen"] or "-") for n in stated["links"])
    output.table(("LINK", "STATE", "SEEN"), rows)
    output.line()
    if stated["first_broken"] is None:
        output.line("No link is broken.", "green")
    for number, found in enumerate(stated["findings"]):
        title = "Warning" if found["warning"] else "Also broken" if number else "First broken link"
        style = "yellow" if found["warning"] else "red"
        output.line(f"{title}: {found['link']}: {found['message']}.", style)
        output.line(f"Next: {found['remedy']}.", indent=2)
    return int(stated["first_broken"] is not None)


def counts(resources: dict[str, int]) -> str:
    return ", ".join(f"{n} {name}" for name, n in sorted(resources.items()) if n) or "nothing"
