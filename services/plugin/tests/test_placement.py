"""The allocation policies, against recorded optima and against brute force."""

import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amdcore.model import Device, Gpu, Inventory, Link
from amdgpu_plugin import catalog
from amdgpu_plugin.placement.preference import Chooser
from amdgpu_plugin.settings import PluginSettings


def chooser(inventory, policy="besteffort"):
    offers = catalog.build(inventory, PluginSettings()).resources["amd.com/gpu"]
    return Chooser(inventory, offers, policy)


def scorer(inventory):
    """The pair score, written out device by device."""
    owner = {device.id: gpu for gpu in inventory.gpus for device in gpu.devices}

    def weight(a, b):
        if a is b:
            return 30
        link = inventory.link(a.bdf, b.bdf)
        kind = {"xgmi": 10, "pcie": 40}.get(link and link.kind, 50)
        return 20 + kind + (10 if a.numa_node == b.numa_node else 20)

    return lambda ids: sum(weight(owner[a], owner[b]) for a, b in itertools.combinations(ids, 2))


def build(sizes, numa=None, links=None):
    """GPU g has the devices g.0, g.1, ..."""
    gpus = tuple(
        Gpu(
            f"{g:02}",
            0,
            tuple(Device(f"{g}.{p}", f"{g:02}", p, 0, 0, 1, 1) for p in range(size)),
            numa_node=numa[g] if numa else 0,
        )
        for g, size in enumerate(sizes)
    )
    edges = tuple(
        Link(f"{a:02}", f"{b:02}", kind) for (a, b), kind in (links or {}).items() if kind
    )
    return Inventory(gpus, edges)


def hives(*groups):
    return {pair: "xgmi" for group in groups for pair in itertools.combinations(group, 2)}


def ids(inventory, *without):
    return [device.id for device in inventory.devices if device.id not in without]


def gpus_of(chosen):
    return sorted({int(id.split(".")[0]) for id in chosen})


@pytest.mark.parametrize("name", ["mi300x-cpx", "mi210-xgmi-pcie"])
def test_recorded_cases_reach_their_optimal_score(captures, scan, name):
    everything = json.loads((captures / "allocation-cases.json").read_text())
    cases = [case for case in everything if case["capture"] == name]
    inventory = scan(captures / name)
    by_node = {device.kfd_node: device.id for device in inventory.devices}
    choose, score = chooser(inventory).choose, scorer(inventory)
    assert len(everything) == 240
    assert cases
    for case in cases:
        available, required = (
            [by_node[int(n)] for n in case[key]] for key in ("available", "must_include")
        )
        chosen = choose(available, required, case["size"])
        assert set(required) <= set(chosen) <= set(available)
        assert (len(set(chosen)), score(chosen)) == (case["size"], case["optimal_score"])


@pytest.mark.parametrize("name", ["mi300x-cpx", "mi210"])
def test_synthetic_nodes_agree_with_brute_force(scan, name):
    inventory, rng = scan(name), random.Random(1)
    choose, score = chooser(inventory).choose, scorer(inventory)
    for _ in range(30):
        available = rng.sample(ids(inventory), min(10, len(inventory.devices)))
        size = rng.randint(1, 7)
        best = min(map(score, itertools.combinations(available, size)))
        assert score(choose(available, [], size)) == best


@st.composite
def requests(draw):
    sizes = draw(st.lists(st.sampled_from([1, 1, 2, 3, 4]), min_size=2, max_size=8))
    pairs = itertools.combinations(range(len(sizes)), 2)
    kinds = st.sampled_from(["xgmi", "pcie", "other", None])
    numa = [draw(st.sampled_from([0, 1, None])) for _ in sizes]
    inventory = build(sizes, numa, {pair: draw(kinds) for pair in pairs})
    every = draw(st.permutations(ids(inventory)))
    available = every[: min(len(every), 11) - draw(st.integers(0, 1))]
    size = draw(st.integers(1, len(available)))
    return inventory, available, available[: draw(st.integers(0, min(size, 2)))], size


def candidates(available, required, size):
    rest = [id for id in available if id not in required]
    return [[*required, *more] for more in itertools.combinations(rest, size - len(required))]


def broken(inventory, available, required):
    whole = {
        g for g, gpu in enumerate(inventory.gpus) if {d.id for d in gpu.devices} <= set(available)
    }
    return lambda chosen: len((whole - set(gpus_of(required))) & set(gpus_of(chosen)))


@settings(max_examples=200)
@given(requests())
def test_every_policy_agrees_with_brute_force_on_irregular_topologies(request):
    inventory, *wish = request
    available, required, size = wish
    score, breaks = scorer(inventory), broken(inventory, available, required)
    goals = {
        "besteffort": lambda chosen: (score(chosen), breaks(chosen)),
        "binpack": lambda chosen: (breaks(chosen), score(chosen)),
        "spread": lambda chosen: -len(gpus_of(chosen)),
    }
    for policy, goal in goals.items():
        chosen = chooser(inventory, policy).choose(*wish)
        assert len(set(chosen)) == size
        assert set(required) <= set(chosen) <= set(available)
        assert goal(chosen) == min(map(goal, candidates(*wish)))


def test_16_irregular_gpus_are_still_exact():
    rng = random.Random(2)
    links = {p: rng.choice(["xgmi", "pcie", None]) for p in itertools.combinations(range(16), 2)}
    inventory = build([1] * 16, [g % 2 for g in range(16)], links)
    score = scorer(inventory)
    best = min(map(score, itertools.combinations(ids(inventory), 6)))
    assert score(chooser(inventory).choose(ids(inventory), [], 6)) == best


def test_far_more_gpus_than_can_be_searched_still_get_an_answer():
    rng = random.Random(3)
    links = {p: rng.choice(["xgmi", "pcie", None]) for p in itertools.combinations(range(48), 2)}
    inventory = build([1] * 48, None, links)
    chosen, score = chooser(inventory).choose(ids(inventory), [], 24), scorer(inventory)
    assert len(set(chosen)) == 24
    assert score(chosen) < score(ids(inventory)[:24])


def test_a_missing_link_scores_worst():
    inventory = build([1] * 8, links=hives((2, 3), (4, 5)))
    assert gpus_of(chooser(inventory).choose(ids(inventory), [], 2)) in ([2, 3], [4, 5])


@pytest.mark.parametrize("lone", range(8))
def test_a_lone_gpu_goes_first_so_that_the_other_hive_stays_whole(lone):
    inventory = build([1] * 8, links=hives(range(4), range(4, 8)))
    whole = range(4, 8) if lone < 4 else range(4)
    assert chooser(inventory).choose([f"{g}.0" for g in (*whole, lone)], [], 1) == [f"{lone}.0"]


def test_one_partition_comes_from_the_fullest_gpu():
    inventory = build([4, 4, 4], links=hives(range(3)))
    assert chooser(inventory).choose(ids(inventory, "1.0", "2.0", "2.1"), [], 1) == ["2.2"]


def test_binpack_spares_an_untouched_gpu_that_besteffort_takes():
    inventory = build([4, 4, 4], links=hives(range(3)))
    available = ids(inventory, "1.0", "1.1", "2.0", "2.1")
    assert gpus_of(chooser(inventory).choose(available, [], 4)) == [0]
    assert gpus_of(chooser(inventory, "binpack").choose(available, [], 4)) == [1, 2]


def test_spread_takes_the_least_used_gpus_first():
    inventory = build([4, 4, 4], links=hives(range(3)))
    available, spread = ids(inventory, "0.0", "0.1", "1.0"), chooser(inventory, "spread")
    assert spread.choose(available, [], 1) == ["2.0"]
    assert sorted(spread.choose(available, [], 4)) == ["0.2", "1.1", "2.0", "2.1"]


@pytest.mark.parametrize(
    ("available", "required", "size", "avoid", "expected"),
    [
        (["gone", "0.0"], [], 1, [], ["0.0"]),
        (["gone", "0.0"], [], 2, [], ["0.0", "gone"]),
        (["0.0"], ["gone"], 2, [], ["gone", "0.0"]),
        (["0.0", "0.0"], [], 5, [], ["0.0"]),
        (["0.0"], [], -1, [], []),
        ([], [], 1, [], []),
        (["0.0", "1.0"], [], 1, ["0.0"], ["1.0"]),
    ],
)
def test_any_request_gets_an_answer(available, required, size, avoid, expected):
    assert chooser(build([1, 1])).choose(available, required, size, avoid) == expected


def test_a_whole_small_hive_is_spared_although_it_would_fit_exactly():
    inventory = build([1] * 6, links=hives(range(2), range(2, 6)))
    assert gpus_of(chooser(inventory).choose(ids(inventory, "5.0"), [], 2)) == [2, 3]
