"""HAMi mode's decisions: what is registered, how annotations read, and what a booking gets."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from amdcore import settings
from amdgpu_plugin import catalog, masks
from amdgpu_plugin.enforcement import reruns
from amdgpu_plugin.grants import MIB, Grant, Share
from amdgpu_plugin.hami import arrivals, booking, entries, news, notation
from amdgpu_plugin.hami.notation import Wish
from amdgpu_plugin.settings import PluginSettings
from amdsim import hami
from amdsim.kubelet import Container, Pod

GPU = "amd.com/gpu"


def describe(inventory, *flags, mode="cu"):
    chosen = settings.load(PluginSettings, flags, {})
    return entries.describe(catalog.build(inventory, chosen), chosen, mode)


def registered(inventory, *flags, mode="cu"):
    return json.loads(entries.annotation(describe(inventory, *flags, mode=mode), inventory, ()))


def test_the_annotation_of_a_whole_gpu(scan):
    inventory = scan("""
      displays: [bmc]
      gpus: [{model: mi355x, at: [05, 15], hive: a, serials: [c62ac130ee448403, 08da82c12ef81b5d]}]
    """)
    first, _ = registered(inventory)
    profiles = first["custominfo"].pop("partitionProfiles")
    assert first == {
        "id": "c6ff75a3-0000-1000-802a-c130ee448403",
        "index": 1,
        "count": 10,
        "devmem": 294896,
        "devcore": 256,
        "type": "AMD Instinct MI355X",
        "numa": -1,
        "health": True,
        "devicevendor": "amd",
        "custominfo": {
            "computeQueues": 24,
            "cuPerWGP": 1,
            "pciBDF": "0000:05:00.0",
            "xgmiPeers": ["0000:15:00.0"],
        },
    }
    assert notation.compact(profiles[1]) == (
        '{"ProfileIndex":1,"Type":"DPX","MemoryCaps":"NPS1,NPS2","NumPartitions":2,'
        '"XCCPerPartition":4}'
    )
    (left,) = registered(inventory, "-exclude_gpus= CARD1 ", "-device_memory_scaling=1.5")
    assert (left["devmem"], "xgmiPeers" in left["custominfo"]) == (442344, False)
    assert registered(inventory, "-device_memory_scaling=-2")[0]["devmem"] == 294896
    assert describe(inventory, mode="partition")[0].kubelet_ids == ["0000:05:00.0#spx"]


def test_share_counts_follow_the_generation(scan):
    inventory = scan("rdna")
    found = registered(inventory, mode="partition")
    assert [(e["count"], e["custominfo"]["cuPerWGP"]) for e in found] == [(10, 2), (10, 2), (2, 2)]
    assert not [entry for entry in found if "mode" in entry]
    assert describe(inventory, "-split_count=3")[2].kubelet_ids == [
        f"0000:2f:00.0#{n}" for n in range(3)
    ]


@pytest.mark.parametrize("kernel", ["6.12", "7.2"])
@pytest.mark.parametrize("minors", [8, 7])
def test_no_partition_is_lost_and_none_is_larger_than_its_part(scan, kernel, minors):
    inventory = scan(
        f"{{kernel: '{kernel}', drm-minors: {minors},"
        " gpus: [{model: mi300x, at: [05], compute: CPX, memory: NPS4}]}"
    )
    for mode, count, hard in (("partition", 1, "cpx"), ("cu", 10, None)):
        found = registered(inventory, mode=mode)
        assert len({entry["id"] for entry in found}) == minors
        for entry in found:
            assert (entry["count"], entry.get("mode"), entry["devcore"]) == (count, hard, 38)
            assert 24560 <= entry["devmem"] <= 196592 // 8
            assert entry["id"].startswith("GPU-") == (kernel == "7.2")
            assert entry["custominfo"]["partitionProfile"] == "cpx_nps4"
            assert entry["custominfo"]["pciBDF"] == "0000:05:00.0"


@pytest.mark.parametrize("node", ["virtual", "apu"])
def test_gpus_without_a_serial_or_a_name_can_be_booked(scan, node):
    inventory = scan(node)
    odd = replace(inventory.gpus[0], market_name="Radeon; 7,800: XT")
    found = registered(replace(inventory, gpus=(odd, inventory.gpus[1])), mode="partition")
    assert len({entry["id"] for entry in found}) == 2
    for entry in found:
        assert not set(entry["id"] + entry["type"]) & set(",:;")
        assert ("amd" in entry["type"].lower(), entry["count"]) == (True, 10)


def test_every_form_of_id_resolves(scan):
    found = describe(scan("mi300x-pair"))
    second = found[1]
    for id in (second.id, second.device.rocr_uuid, f"{second.id}#spx", "node-1-AMDGPU-10"):
        assert entries.resolve(id, found) == second
    assert entries.resolve("AMDGPU-9", found) == found[0]
    assert [entries.resolve(id, found) for id in ("AMDGPU-20", "GPU-0", "")] == [None] * 3


def arrival(annotations, *kinds, served=()):
    containers = [Container(f"c{n}", {GPU: 1}, kind) for n, kind in enumerate(kinds)]
    pod = Pod("pod", [Container("plain", {}, "init"), *containers])
    grants = [Grant(GPU, (), (), container=name, pod_uid=pod.uid) for name in served]
    (found,) = arrivals.waiting([hami.manifest(pod, "node-1", annotations)], GPU, grants)
    return found


@pytest.mark.parametrize("key", [notation.ALLOCATED, notation.TO_ALLOCATE])
def test_slots_are_found_with_or_without_those_of_init_containers(key):
    for text in (";a,AMD X,1,2,extra:junk:;b,t,3,4:;rest", "a,AMD X,1,2:;b,t,3,4:;"):
        slot, queue = arrival({key: text}, "app", "app").slot()
        assert slot == (Wish("a", "AMD X", 1, 2),)
        rest = text if queue is None else notation.spell_slots(queue)
        second = arrival({key: rest}, "app", "app", served=["c0"])
        assert (second.slot()[0], second.last) == ((Wish("b", "t", 3, 4),), True)


def test_quantities_are_read_as_the_api_server_spells_them():
    given = {"a": "4k", "b": "4Ki", "c": "17", "d": "500m", "e": "1e3"}
    assert arrivals.limits({"resources": {"limits": given}}) == {"a": 4000, "b": 4096, "c": 17}


def test_an_apu_and_a_card_are_both_whole(scan):
    inventory = scan("gpus: [{model: rx9070xt, at: [03]}, {model: phoenix, at: [c5]}]")
    card, apu = found = describe(inventory)
    slot = (Wish(apu.id, "", 0, 0), Wish(card.id, "", 16304, 64))
    shares = booking.book(slot, {}, booking.Node(inventory, found, {}, [])).shares
    assert [(s.bdf, s.cus, s.vram_limit_bytes) for s in shares] == [
        ("0000:c5:00.0", 0, 0),
        ("0000:03:00.0", 0, 0),
    ]


def test_a_mask_is_raised_for_safety_and_a_later_one_trimmed_for_it(scan):
    inventory = scan("gpus: [{model: mi300x, at: [05]}]")
    (entry,) = found = describe(inventory)
    held = []

    def book(cus, mib=1024):
        node = booking.Node(inventory, found, {}, held)
        booked = booking.book((Wish(entry.id, "", mib, cus),), {}, node)
        held.append(Grant(GPU, ("a#0",), booked.shares, pod_uid=str(len(held)), booked=True))
        return masks.spell(booked.shares[0].cus), len(booked.trimmed)

    assert [book(3), book(30), book(262)] == [("0-7", 0), ("8-37", 0), ("38-299", 0)]
    assert booking.unavailable(found, held)
    with pytest.raises(booking.NoRoom):
        book(3)
    held.pop()
    assert not booking.unavailable(found, held)
    assert book(270, 196592) == ("38-303", 1)
    assert held[-1].shares[0].vram_limit_bytes == (196592 - 2048) * MIB
    assert booking.unavailable(found, held)
    held.clear()
    assert [book(152), book(152)] == [("0-151", 0), ("152-303", 0)]
    assert not booking.unavailable(found, held)


def test_a_repartition_is_no_news_unless_the_gpu_does_not_return(scan):
    (whole,) = describe(scan("gpus: [{model: mi300x, at: [05]}]"))
    halves = [replace(whole, id=id) for id in ("first", "second")]
    held, sick = {whole.gpu.bdf: "held: to DPX"}, {whole.gpu.bdf: "unhealthy: ECC"}
    follower = news.Health()

    def told(*steps):
        return [e.reason.removeprefix("AMDGPU") for step in steps for e in follower.update(*step)]

    assert told(([whole], {}), ([whole], held), ([], held), (halves, held), (halves, {})) == []
    assert told((halves, held), ([whole], held), ([whole], {})) == []
    assert told(([whole], held), ([whole], sick), ([whole], held)) == ["Unhealthy"]
    assert told(([whole], {})) == ["Recovered"]
    assert told(([whole], held), ([], held), ([], {})) == ["Missing"]


def test_a_mask_of_which_no_safe_part_is_left_is_not_narrowed(scan):
    inventory = scan("gpus: [{model: mi300x, at: [05]}]")

    def grant(uid, cus, kind=""):
        share = Share("0000:05:00.0", 0, "a", masks.parse(cus), MIB)
        return Grant(GPU, ("a#0",), (share,), pod_uid=uid, kind=kind, booked=True)

    init = grant("own", "0-15", "init")
    for other, left in (("8-99", "0-7"), ("7-99", "0-15"), ("", "0-15")):
        (share,) = reruns.narrowed(init, [init, grant("other", other)], inventory).shares
        assert masks.spell(share.cus) == left


def test_events_follow_changes_of_health():
    states = ["", "held: a", "unhealthy: b", news.MISSING, "unhealthy: b", "", news.MISSING, ""]
    assert [
        [event.reason.removeprefix("AMDGPU") for event in news.health({"x": old}, {"x": new})]
        for old, new in pairwise(states)
    ] == [["Unhealthy"], [], ["Missing"], ["Unhealthy"], ["Recovered"], ["Missing"], ["Recovered"]]
