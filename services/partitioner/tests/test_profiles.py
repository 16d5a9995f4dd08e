"""Reading profile files, and what a profile means for a node."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdgpu_partitioner import library, planning, preview, profiles, requests, status
from amdgpu_partitioner.gate import Gate
from amdgpu_partitioner.profiles import Group, Profile
from amdgpu_partitioner.settings import PartitionerSettings
from amdsim import node as nodes

SAMPLE = (Path(__file__).parents[3] / "testdata/profiles/config.json").read_text()


def group(compute, memory="NPS1", count=None):
    counted = {} if count is None else {"numGPUsAssigned": count}
    return {"computePartition": compute, "memoryPartition": memory, **counted}


def profile(*groups, skip=(), **more):
    """Beside a good profile, which no mistake in this one may spoil."""
    body = {"profiles": groups, "skippedGPUs": {"ids": skip}, **more}
    named = {"p": body, "good": {"profiles": [group("SPX")]}}
    found = profiles.parse(json.dumps({"gpu-config-profiles": named}).encode(), "f")
    assert found.get("good") == Profile((Group("SPX", "NPS1"),))
    return found.get("p")


def scan(node):
    return Scanner(Host(node.root)).scan()


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    return scan(nodes.Node(nodes.load("mi300x"), tmp_path_factory.mktemp("eight")))


def outcome(found, inventory, **options):
    return (
        found if isinstance(found, status.Refusal) else planning.plan(found, inventory, **options)
    )


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("  ", "\t").encode(),
        SAMPLE.lower().encode(),
        SAMPLE.replace(": 2}", ': "2"}').replace("[5, 1]", '["5", "1"]').encode(),
        SAMPLE.replace(": 2}", ": 2.0}").encode(),
        yaml.safe_dump(json.loads(SAMPLE)).encode(),
    ],
    ids=["bom", "crlf", "utf-16", "tabs", "lower-case", "quoted", "point", "yaml"],
)
def test_a_file_as_people_save_it_means_the_same(saved):
    found = profiles.parse(saved, "f").profiles
    assert found == profiles.parse(SAMPLE.encode(), "f").profiles
    groups = (Group("DPX", "NPS1", 2), Group("CPX", "NPS1"))
    assert found["spare-two"] == Profile(groups, (1, 5), ("telemetry.service", "fans.service"))


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        (SAMPLE.replace('"inference"', '"whole"'), status.DUPLICATE, "'whole' appears twice"),
        ("gpu-config-profiles:\n  a: {}\n  a: {}\n", status.DUPLICATE, "line 3"),
        (SAMPLE[:200], status.BAD_FILE, "line 8"),
        (SAMPLE.replace("Services", "Service"), status.BAD_FILE, "'gpuClientSystemdServices'?"),
        (SAMPLE.replace("telemetry", "a b"), status.BAD_FILE, "not a unit's name"),
        (" " * (1 << 20) + SAMPLE, status.BAD_FILE, "1 MiB"),
        ("[1]", status.BAD_FILE, "key: value"),
        (SAMPLE.replace("whole", "whale"), status.NO_PROFILE, "did you mean 'whale'"),
        ("", status.BAD_FILE, "it is empty"),
    ],
    ids=range(9),
)
def test_a_broken_file_names_the_place(text, reason, words):
    refusal = profiles.parse(text.encode(), "config.json").get("whole")
    assert refusal.reason == reason
    assert refusal.message.startswith("config.json: ")
    assert words in refusal.message


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (
            profile(group("QPX", count=4), skip=[0]),
            "assigns 4 GPUs and skips 1, but this node has 8",
        ),
        (profile(group("QPX", count=7), skip=[8]), "names GPU 8"),
        (profile(group("QPX", count=9), group("SPX")), "assigns 9"),
        (profile(group("QPX"), skip=[1, 1]), "an index appears twice"),
        (profile(group("SPX", count=3), group("CPX", "NPS4", 5)), "one memory mode"),
        (profile(group("SPX"), group("CPX")), "only one group"),
        (profile(skip=list(range(8))), "at least one group"),
        (profile(group("XPX")), "profiles[0]: computePartition: expected one of"),
        (profile({"computePartition": "CPX"}), "memoryPartition: expected"),
        (profile(group("CPX"), skipedGPUs={}), "did you mean 'skippedGPUs'"),
        (profile(group("SPX", "NPS4")), "GPU 0 (0000:05:00.0) does not support SPX/NPS4"),
        (profile(group("TPX")), "it supports SPX/NPS1, DPX/NPS1"),
        (profile(group("CPX", "NPS4"), skip=[6, 7]), "memory mode is shared"),
    ],
)
def test_an_invalid_profile_is_refused_and_spoils_no_other(found, words, eight):
    refusal = outcome(found, eight)
    assert (refusal.reason, refusal.passing) == (status.BAD_PROFILE, False)
    assert words in refusal.message


@pytest.mark.parametrize("count", [-1, 1.5, [8], True])
def test_a_count_of_the_wrong_type_is_refused(count):
    refusal = profile(group("CPX", count=count))
    assert refusal.reason == status.BAD_FILE
    assert "profile 'p': profiles[0]: numGPUsAssigned" in refusal.message


def test_groups_take_the_gpus_that_are_not_skipped_in_order(eight):
    plan = planning.plan(profile(group("DPX", count=2), group("CPX"), skip=[5, 1]), eight)
    assert [t.compute for t in plan.targets] == ["DPX", "", "DPX", "CPX", "CPX", "", "CPX", "CPX"]
    assert not plan.new_memory
    plan = planning.plan(profile(group("cpx"), group("SPX", count="7")), eight)
    assert [target.index for target in plan.changes] == [0]


def test_every_built_in_profile_fits_an_mi300x(eight):
    plans = {name: planning.plan(p, eight) for name, p in library.load(None).profiles.items()}
    assert {name: (len(plan.changes), plan.new_memory) for name, plan in plans.items()} == {
        "default": (0, ""),
        "cpx_nps1_all": (8, ""),
        "cpx_nps4_all": (8, "NPS4"),
        "dpx_nps2_all": (8, "NPS2"),
        "qpx_nps1_all": (8, ""),
        "heterogeneous_example": (2, ""),
    }


def test_virtual_functions_are_skipped_and_fail_a_profile_that_needs_them(make_node):
    inventory = scan(make_node("virtual"))
    assert "virtual function" in planning.plan(profile(group("CPX")), inventory).message
    plan = planning.plan(profile(group("SPX", count=2)), inventory)
    assert ["virtual function" in target.skipped for target in plan.targets] == [True, True]


def test_a_gpu_without_partitions_fails_only_a_group_that_counts_on_it(make_node):
    inventory = scan(make_node("mixed"))
    plan = planning.plan(profile(group("CPX")), inventory)
    assert [target.index for target in plan.changes] == [0, 1]
    assert plan.targets[3].skipped == "AMD Instinct MI210 has no partitions"
    assert "GPU 3" in planning.plan(profile(group("CPX", count=4)), inventory).message
    assert not planning.plan(preview.present_layout(inventory.gpus), inventory).changes


@pytest.mark.parametrize(("source", "compute"), [("mi300a", "CPX"), ("mi308x", "CPX")])
def test_a_driver_that_cannot_switch_memory_says_so(source, compute, make_node):
    refusal = planning.plan(profile(group(compute, "NPS4")), scan(make_node(source)))
    assert "cannot set a memory mode" in refusal.message


@pytest.mark.parametrize(
    ("labels", "annotations", "mode", "expected"),
    [
        ({}, {}, "cu", None),
        ({}, {}, "partition", ("hami", "DPX")),
        ({}, {requests.HAMI_PARTITION: "cpx"}, "partition", ("hami", "CPX")),
        ({}, {requests.HAMI_MODE: "partition"}, "", ("hami", "DPX")),
        ({}, {requests.HAMI_MODE: "cu"}, "partition", None),
        ({status.PROFILE_LABEL: "p"}, {}, "partition", ("label", "p")),
        ({status.PROFILE_LABEL: ""}, {}, "", None),
    ],
)
def test_hami_asks_only_in_its_partition_mode_and_the_label_wins(
    labels, annotations, mode, expected
):
    chosen = PartitionerSettings(operating_mode=mode, compute_partition="dpx")
    request = requests.asked(labels, annotations, chosen)
    assert (request and (request.source, request.profile)) == expected


def test_the_gate_opens_at_once_when_idle_after_its_wait_when_not_and_after_an_exit():
    gate, pids = Gate(opened=0), frozenset({1, 2})
    assert gate.is_due(0, False, pids, 60)
    assert [gate.is_due(now, True, pids, 60) for now in (59, 60)] == [False, True]
    for _ in range(20):
        gate = gate.refused("busy", 100, pids, 0.1, 10)
    assert [gate.is_due(now, True, pids, 60) for now in (109, 110)] == [False, True]
    assert gate.is_due(100, False, frozenset({1}), 60)
    assert gate.refused("busy", 100, frozenset(), 0.1, 10).pause == 0.1


KEYS = st.sampled_from(["profiles", "skippedGPUs", "ids", *group("", count=1), "x"])
LEAVES = st.sampled_from([None, 0, 3, -1, "CPX", "NPS1", "", True])
ANY = st.recursive(
    LEAVES, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v), max_leaves=9
)


@given(ANY)
def test_any_profile_gives_a_plan_or_a_message(eight, body):
    found = profiles.parse(json.dumps({"gpu-config-profiles": {"p": body}}).encode(), "f").get("p")
    result = outcome(found, eight)
    assert result.message if isinstance(result, status.Refusal) else len(result.targets) == 8
