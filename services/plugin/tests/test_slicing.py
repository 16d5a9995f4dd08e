"""The decisions behind slices: masks, sizes, rules, the container's variables and labels."""

from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdcore import settings
from amdcore.errors import BadInput
from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin import access, catalog, grants, labels, masks, slices, withdrawal
from amdgpu_plugin.grants import MIB, Grant, add_up
from amdgpu_plugin.placement.preference import Chooser
from amdgpu_plugin.settings import PluginSettings

SLICE, A, B = "amd.com/gpu-slice", "0000:05:00.0", "0000:85:00.0"
# CUs, XCCs and CUs per WGP: MI300X, MI300A, MI308X, a CPX partition, MI210, RDNA and an APU.
SHAPES = [(304, 8, 1), (228, 6, 1), (80, 4, 1), (38, 1, 1), (104, 1, 1), (60, 1, 2), (2, 1, 2)]


def bits(mask):
    return [n for n in range(mask.bit_length()) if mask >> n & 1]


def is_safe(cus, xccs, wgp):
    return len({n % xccs for n in cus}) == xccs and (wgp == 1 or all(n ^ 1 in cus for n in cus))


def one_gpu(cus, xccs, wgp):
    device = Device(A, A, 0, 1, 128, cus, cus * 4, xccs, vram_bytes=16368 * MIB)
    return Inventory((Gpu(A, 0, (device,), gfx_target="gfx1100" if wgp == 2 else "gfx942"),))


def build(inventory, *flags):
    return catalog.build(inventory, settings.load(PluginSettings, flags, {}))


def grant_of(built, ids, resource=SLICE):
    return Grant(
        resource, tuple(sorted(ids)), add_up(built.resources[resource][i].share for i in ids)
    )


@pytest.mark.parametrize(("cus", "xccs", "wgp"), SHAPES)
def test_every_count_gives_equal_even_disjoint_slices_up_to_the_largest(cus, xccs, wgp):
    inventory, most = one_gpu(cus, xccs, wgp), cus // (xccs * wgp)
    for count in range(1, most + 1):
        offers = build(inventory, f"--slices={count}").resources[SLICE]
        found = [bits(offer.share.cus) for offer in offers.values()]
        assert len(found) == count
        assert {len(own) for own in found} == {most // count * xccs * wgp}
        assert len({n for own in found for n in own} & set(range(cus))) == sum(map(len, found))
        for own in found:
            assert is_safe(own, xccs, wgp)
            assert len({sum(n % xccs == xcc for n in own) for xcc in range(xccs)}) == 1
        assert {o.share.vram_limit_bytes for o in offers.values()} == {16368 // count * MIB}
        assert all(catalog.share_of(id, inventory) == o.share for id, o in offers.items())
    refused = build(inventory, f"--slices={most + 1}")
    assert not refused.resources
    assert refused.refusals[0].endswith(f"the largest count that it can honour is {most}")


@given(st.sampled_from(SHAPES), st.integers(1, 304), st.sets(st.integers(0, 303)), st.booleans())
def test_a_pick_is_the_lowest_free_cus_wherever_those_are_safe(shape, count, chosen, invert):
    cus, xccs, wgp = shape
    free = [n for n in range(cus) if (n in chosen) != invert]
    usable = [n for n in free if wgp == 1 or n ^ 1 in free]
    got = bits(masks.Shape(*shape).pick(count, sum(1 << n for n in free)))
    if not is_safe(usable, xccs, wgp):
        assert not got
        return
    size = min(max(count + count % wgp, xccs), len(usable))
    assert (len(got), is_safe(got, xccs, wgp), set(got) <= set(free)) == (size, True, True)
    if is_safe(usable[:size], xccs, wgp):
        assert got == usable[:size]


def test_cu_lists():
    assert masks.spell(masks.parse(" 10-11, 0-3,,8,2")) == "0-3,8,10-11"
    for text in ("3-1", "a", "0-4096", "1-2-3", "-1"):
        with pytest.raises(ValueError, match="not a CU"):
            masks.parse(text)


@given(
    st.sampled_from(SHAPES[:-1]),
    st.tuples(st.integers(1, 20), st.booleans()),
    st.tuples(st.integers(1, 20), st.booleans()),
    st.sets(st.integers(0, 19)),
)
def test_new_slices_are_never_offered_over_what_old_ones_hold(shape, old, new, held):
    inventory = one_gpu(*shape)
    before, after = (build(inventory, f"--slices={n}", f"--time-share={t}") for n, t in (old, new))
    running = [grant_of(before, [id]) for n, id in enumerate(before.resources[SLICE]) if n in held]
    closed = withdrawal.withdrawn(after, {}, running)
    usable = {id: o.share for id, o in after.resources[SLICE].items() if (SLICE, id) not in closed}
    everything = usable | {grant.ids[0]: grant.shares[0] for grant in running}
    assert sum(share.vram_limit_bytes for share in everything.values()) <= 16368 * MIB
    for one, other in combinations(everything.values(), 2):
        assert not one.cus & other.cus
        assert bool(one.cus) == bool(other.cus)
    if old == new or not running:
        assert not closed


def test_slices_apart_in_cus_are_withheld_when_the_memory_is_taken():
    inventory = one_gpu(*SHAPES[0])
    before, after = build(inventory, "--slices=20"), build(inventory, "--slices=2")
    running = grant_of(before, list(before.resources[SLICE])[:19])
    assert masks.spell(running.shares[0].cus) == "0-151"
    assert len(withdrawal.withdrawn(after, {}, [running])) == 2


def test_rules_slice_some_gpus_rename_and_time_share(scan, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("""
      slices: 2
      sharing:
        - {gpus: [0000:05:00.0], slices: 0}
        - {gpus: ["05:00.0", "27:00.0"], slices: 3, resource: example.com/small}
        - {gpus: gfx90a, slices: 30, time-share: yes, resource: amd.com/gpu-turn}
        - {gpus: gfx1100, slices: 2}
    """)
    built = build(scan("mixed"), f"--config={config}")
    assert {
        name: {o.gpu.bdf for o in found.values()} for name, found in built.resources.items()
    } == {
        "amd.com/gpu": {A},
        "example.com/small": {"0000:27:00.0"},
        SLICE: {B},
        "amd.com/gpu-turn": {"0000:c3:00.0"},
    }
    assert [len(found) for found in built.resources.values()] == [1, 3, 16, 30]
    assert "sharing: gfx1100 matches no GPU" in built.warnings
    assert [w[:54] for w in built.warnings if "queue" in w] == [
        "0000:c3:00.0 has 24 hardware queue slots for 30 slices"
    ]
    assert labels.sharing(built) == {"amd.com/gpu.sharing": "mixed"}
    assert catalog.is_ours("example.com/small", list(built.resources["example.com/small"]))
    assert not catalog.is_ours("amd.com/nic", ["0000:11:00.0"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sharing=[{slices: 2, timeshare: on}]"], "rule 1: unknown key .* 'time-share'"),
        (["--sharing=[{slices: 2}, {gpus: gfx942}]"], "rule 2: needs `slices`"),
        (["--sharing=[{slices: -1}]"], "rule 1: slices: expected a whole number"),
        (["--sharing=[{slices: 2, gpus: []}]"], "`gpus` is empty"),
        (["--sharing=[{slices: 0, time-share: true}]"], "need `slices` above 0"),
        (["--sharing={slices: 2}"], "expected a list"),
        (["--slices=2", "--slice-resource=small"], "expected a name such as"),
        (["--slices=2", "--slice-resource=kubernetes.io/gpu"], "outside kubernetes.io"),
        (["--time-share"], "need --slices"),
        (["--slices=2", "--mode=hami"], "for the stock scheduler"),
        (["-split_count=-1"], "whole number"),
        (["-split_count=257"], "at most 256"),
        (["-device_memory_scaling=nan"], "expected a number"),
    ],
)
def test_bad_settings_are_named(flags, message):
    with pytest.raises(BadInput, match=message):
        settings.load(PluginSettings, flags, {})


def test_labels_give_the_size_of_a_slice(scan):
    inventory = scan("mi300x-pair")
    found = labels.sharing(build(inventory, "--slices=4"))
    assert {key.removeprefix("amd.com/gpu."): value for key, value in found.items()} == {
        "sharing": "slices",
        "slices": "4",
        "slice-cu-count": "72",
        "slice-vram": "48G",
    }
    assert all(map(labels.is_ours, found))
    assert labels.sharing(build(inventory, "--slices=4", "--time-share")) == {
        "amd.com/gpu.sharing": "time-share",
        "amd.com/gpu.slices": "4",
        "amd.com/gpu.slice-vram": "48G",
    }
    assert labels.sharing(build(inventory)) == {}


def test_slices_are_packed_onto_the_fullest_partition_that_fits(scan):
    built = build(scan("gpus: [{model: mi300x, at: [05], compute: QPX}]"), "--slices=4")
    ids = list(built.resources[SLICE])
    free = ids[3:4] + ids[4:8] + ids[10:12] + ids[13:16]

    def choose(size, required=(), policy="besteffort"):
        chooser = Chooser(built.inventory, built.resources[SLICE], policy)
        return sorted(chooser.choose(free, required, size))

    assert [choose(1), choose(2), choose(3)] == [ids[3:4], ids[10:12], ids[13:16]]
    assert choose(2, ids[15:]) == [ids[13], ids[15]]
    assert choose(1, policy="spread") == ids[4:5]
    assert len(choose(7)) == 7


def environment(built, ids):
    return access.to(grant_of(built, ids), built.inventory, PluginSettings(), with_cdi=False).env


def test_partitions_that_share_a_uuid_are_named_by_their_rank_in_kfd(scan):
    inventory = scan("{kernel: '6.12', gpus: [{model: mi300x, at: [85, 05], compute: DPX}]}")
    built = build(inventory, "--slices=2")
    assert environment(built, [f"{B}-slice-1-of-2", f"{A}-slice-2-of-2", f"{A}-slice-1-of-2"]) == {
        "ROCR_VISIBLE_DEVICES": "1,0",
        "HIP_VISIBLE_DEVICES": "0,1",
        "HSA_CU_MASK": "0:0-151;1:0-75",
        "HIP_DEVICE_MEMORY_LIMIT_0": "98304m",
        "HIP_DEVICE_MEMORY_LIMIT_1": "49152m",
    }


def test_a_time_share_has_a_limit_and_no_mask():
    built = build(one_gpu(*SHAPES[0]), "--slices=4", "--time-share")
    assert environment(built, [f"{A}-turn-3-of-4"]) == {
        "ROCR_VISIBLE_DEVICES": "0",
        "HIP_VISIBLE_DEVICES": "0",
        "HIP_DEVICE_MEMORY_LIMIT_0": "4092m",
    }


def test_grants_are_stored_whole():
    built = build(one_gpu(*SHAPES[0]), "--slices=4")
    grant = grant_of(built, [f"{A}-slice-1-of-4", f"{A}-slice-3-of-4"])
    grant = replace(grant, kind="init", booked=True, hook_library="l", hook_directory="d")
    message = grants.encode([grant])
    assert [(r.first, r.count) for r in message.grants[0].shares[0].cus] == [(0, 72), (144, 72)]
    assert grants.decode(message) == (grant,)


def test_a_pods_memory_is_its_peak_and_not_its_sum():
    inventory = one_gpu(*SHAPES[0])

    def container(kind, mib):
        share = grants.Share(A, 0, A, 1, mib)
        return Grant("amd.com/gpu", (f"{A}#0",), (share,), pod_uid="u", kind=kind)

    apps = [container("sidecar", 1), container("", 20), container("", 30)]
    assert slices.vram_held([container("init", 40), *apps], inventory) == {(A, 0): 51}
    assert slices.vram_held([container("init", 60), *apps], inventory) == {(A, 0): 61}
