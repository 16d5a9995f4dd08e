"""The verbs that change nothing: list, plan, assert and export."""

from argparse import Namespace

from google.protobuf import json_format

from amdcore.driver.scan import Scanner
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import holds_pb2
from amdgpu_partitioner import occupancy, planning, preview, profiles, requests, status
from amdgpu_partitioner.profiles import Profile
from amdgpu_partitioner.status import Refusal
from amdgpuctl import local, output
from amdgpuctl.partition import node


def _differences(plan: planning.Plan | Refusal) -> list[str]:
    if isinstance(plan, Refusal):
        return [plan.message]
    found = []
    for target in plan.managed:
        if target.differs:
            present = f"{target.gpu.compute_mode}/{target.gpu.memory_mode}"
            found.append(f"{target.name} is in {present}, not {target.wanted}")
        elif lacks := planning.shortfall(target.gpu, target.compute):
            found.append(f"{target.name}: {lacks}")
    return found


def _layout(profile: Profile) -> str:
    rest = "the rest" if profile.positional else "all"
    groups = ", ".join(f"{g.count or rest} {g.compute}/{g.memory}" for g in profile.groups)
    skipped = ", ".join(map(str, profile.skipped))
    return f"{groups}; skips {skipped}" if skipped else groups


def _entry(
    name: str, profile: Profile | Refusal, inventory: Inventory, roster: list[str]
) -> dict[str, str | None]:
    if isinstance(profile, Refusal):
        return {"name": name, "layout": None, "fit": "invalid", "reason": profile.message}
    made = planning.plan(profile, inventory, roster)
    if isinstance(made, Refusal):
        fit, reason = "does not fit", made.message
    else:
        reason = "needs a reload of the driver" if made.new_memory else ""
        fit = "fits" if _differences(made) else "matches"
    return {"name": name, "layout": _layout(profile), "fit": fit, "reason": reason}


def list_profiles(host: Host, chosen: Namespace) -> int:
    found, inventory = node.profiles_of(host, chosen.profiles), Scanner(host).scan()
    record = node.record(host, inventory)
    entries = [_entry(*item, inventory, list(record.roster)) for item in found.profiles.items()]
    last = record.status if record.status.state else None
    if chosen.output == "json":
        output.as_json({"profiles": entries, "status": last and status.as_dict(last)})
    else:
        output.table(
            ("PROFILE", "LAYOUT", "THIS NODE", "NOTE"), (list(e.values()) for e in entries)
        )
        if last:
            output.line(
                f"Last request: {last.profile} ({last.source}), {last.state}: {last.message}"
            )
    return int(any(entry["fit"] == "invalid" for entry in entries))


def _preview(host: Host, name: str, profile: Profile) -> holds_pb2.PlanPartitionResponse:
    if node.is_served(host):
        request = holds_pb2.PlanPartitionRequest(request=requests.local(name, profile))
        with node.partitioner(host) as stub:
            return stub.PlanPartition(request, timeout=node.TIMEOUT)
    inventory = Scanner(host).scan()
    record = node.record(host, inventory)
    made = planning.plan(profile, inventory, record.roster, record.pending_memory)
    plugin = occupancy.PluginView(local.grants(host), occupancy.plugin_has_run(host))
    return preview.preview(host, made, plugin)


def plan(host: Host, chosen: Namespace) -> int:
    answer = _preview(host, chosen.profile, node.profile(host, chosen.profiles, chosen.profile))
    if chosen.output == "json":
        output.as_json(
            json_format.MessageToDict(
                answer, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
        )
    elif answer.refusal:
        output.line(f"Refused: {answer.refusal}", "red")
    else:
        show_plan(answer)
    return int(bool(answer.refusal))


def show_plan(answer: holds_pb2.PlanPartitionResponse) -> None:
    rows = (
        (g.index, g.bdf, g.present or "-", g.wanted or "-", g.action, ", ".join(g.pods), g.note)
        for g in answer.gpus
    )
    output.table(("GPU", "BDF", "NOW", "WANTED", "ACTION", "PODS", "NOTE"), rows)
    if answer.reload_for:
        output.line(f"{answer.reload_for} needs a reload of amdgpu, which takes every GPU away.")
    if any(gpu.pods for gpu in answer.gpus):
        output.line(f"The pods would be {'evicted' if answer.evicts else 'waited for'}.")
    for blocker in answer.blockers:
        output.line(f"Blocked for now: {blocker}", "yellow")
    if not any(gpu.action == "change" for gpu in answer.gpus):
        output.line("Nothing would change.")


def assert_profile(host: Host, chosen: Namespace) -> int:
    profile, inventory = node.profile(host, chosen.profiles, chosen.profile), Scanner(host).scan()
    found = _differences(planning.plan(profile, inventory, node.record(host, inventory).roster))
    if chosen.output == "json":
        output.as_json({"profile": chosen.profile, "matches": not found, "differences": found})
    else:
        for line in found or [f"The GPUs match {chosen.profile}."]:
            output.line(line)
    return int(bool(found))


def export(host: Host, chosen: Namespace) -> int:
    inventory = Scanner(host).scan()
    profile = preview.present_layout(inventory.gpus)
    made = planning.plan(profile, inventory) if profile.groups else None
    if made is None or any(gpu.mode_unreadable for gpu in inventory.gpus):
        cause = next((p.message for p in inventory.problems), "no GPU here can be partitioned")
        raise Failure(f"there is no layout to export: {cause}")
    if len({group.memory for group in profile.groups}) > 1:
        raise Failure("the GPUs are in different memory modes, which no profile can describe")
    if isinstance(made, Refusal):
        raise Failure(f"there is no layout to export: {made.message}")
    print(profiles.dump({chosen.name: profile}))
    return 0
