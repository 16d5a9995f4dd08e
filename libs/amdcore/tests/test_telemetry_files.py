"""The decoders and parsers of telemetry, on real tables, synthetic ones and arbitrary bytes."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdcore.driver import gpu_metrics, ras, sensors
from amdsim.files import gpu_metrics as synthetic

CARD = "edge junction memory gfx_activity average_power gfx_clock memory_clock fan"
CARD += " pcie_lanes pcie_speed throttle_bits"
SIZES = {"1.3": 120, "1.4": 288, "1.5": 360, "1.6": 1664, "1.7": 2208, "1.8": 3872, "2.1": 120}
INSTINCT = ("1.4", "1.5", "1.6", "1.7", "1.8", "1.9")
BELOW = "gfx_clock_below_host_limit_"
VIOLATIONS = {
    f"{BELOW}power": 184,
    f"{BELOW}thermal": 248,
    "low_utilization": 312,
    f"{BELOW}total": 376,
}


@pytest.mark.parametrize(
    ("capture", "names", "expected"),
    [
        ("rx6900xt", CARD, (56, 59, 54, 3, 36, 500, 1000, 0, 16, 160, 0)),
        ("rx7600s", CARD, (53, 54, 60, 0, 1, 1200, 96, 0, 8, 160, 1 << 36)),
        ("rx7800xt", CARD, (24, 31, 48, 24, 32, 2011, 456, 868, 16, 160, 0)),
        ("apu-phoenix", "edge gfx_activity average_power gfx_clock", (25.0, 0.79, 3.401, 800)),
    ],
)
def test_real_tables_decode_to_their_known_values(captures, capture, names, expected):
    (path,) = (captures / capture).rglob("gpu_metrics")
    table = gpu_metrics.decode(path.read_bytes())
    assert tuple(map(table.one, names.split())) == expected


@pytest.mark.parametrize("capture", ["rx6900xt", "rx7600s", "rx7800xt"])
def test_real_hwmon_agrees_with_the_table_beside_it(captures, capture):
    (path,) = (captures / capture).rglob("gpu_metrics")
    table, hwmon = gpu_metrics.decode(path.read_bytes()), sensors.read_hwmon(str(path.parent))
    for name in ("edge", "junction", "memory", "average_power", "memory_clock"):
        assert hwmon[name] == table.one(name)


def test_synthetic_tables_have_the_kernels_sizes():
    assert {version: len(synthetic.pack(version, {})) for version in SIZES} == SIZES


@pytest.mark.parametrize("version", INSTINCT)
def test_every_instinct_version_gives_each_field_from_its_own_place(version):
    names = {
        **{n: n for n in ("junction", "memory", "power", "energy", "recoveries", "replays")},
        "gfx": "gfx_activity",
        "umc": "umc_activity",
        "speed": "pcie_speed",
        "traffic": "pcie_traffic",
        "bandwidth": "pcie_bandwidth",
        "rollovers": "rollovers",
        "read": "xgmi_read",
        "written": "xgmi_written",
        "gfxclk": "gfx_clock",
        "socclk": "soc_clock",
        "vclk": "video_clock",
        "dclk": "data_clock",
        "uclk": "memory_clock",
    }
    if version >= "1.5":
        names |= {"naks_sent": "naks_sent", "naks_received": "naks_received"}
    if version >= "1.6":
        names |= {"samples": "samples", "prochot": "processor_hot", "hbm_hot": "hbm_thermal"}
    if version >= "1.7":
        names |= {"peak": "vram_bandwidth", "links": "xgmi_status"}
    given = {member: [101 + n] for n, member in enumerate(names)}
    table = gpu_metrics.decode(synthetic.pack(version, given))
    assert {name: table.one(name) for name in table.fields} == {
        name: given[member][0] for member, name in names.items()
    }


@pytest.mark.parametrize("version", ["1.6", "1.7", "1.8"])
def test_each_partition_has_its_own_record(version):
    table = gpu_metrics.decode(synthetic.pack(version, {"busy7": [9], "vcn7": [8], "jpeg2": [7]}))
    found = {(n, name): v[0] for n, part in enumerate(table.partitions) for name, v in part.items()}
    assert found == {(7, "gfx_busy"): 9, (7, "vcn_busy"): 8, (2, "jpeg_busy"): 7}


def test_a_partitions_own_table_is_read_in_both_versions():
    fixed = struct.pack("<HBB44xI", 488, 1, 0, 37).ljust(488, b"\xff")
    tagged = struct.pack("<HBBiQI", 20, 1, 1, 1, 4 << 20 | 40 << 10 | 1, 37)
    assert [gpu_metrics.decode_partition(blob)["gfx_busy"][0] for blob in (fixed, tagged)] == [
        37
    ] * 2


def test_the_newer_apu_table_has_its_own_units():
    given = {"centidegrees": [4550], "gfx": [12], "milliwatts": [70_500], "gfxclk": [2900]}
    assert gpu_metrics.decode(synthetic.pack("3.0", given)).fields == {
        "edge": (45.5,),
        "gfx_activity": (12,),
        "average_power": (70.5,),
        "gfx_clock": (2900,),
    }


def test_only_all_ones_in_the_fields_own_width_is_unavailable():
    table = gpu_metrics.decode(synthetic.pack("1.5", {"power": [255], "naks_sent": [65535]}))
    assert table.fields == {"power": (255,), "naks_sent": (65535,)}


@pytest.mark.parametrize("version", [*synthetic.STRUCTS, "1.9"])
def test_a_cut_table_or_an_unknown_version_is_refused(version):
    blob = synthetic.pack(version, {"gfxclk": [1]})
    assert gpu_metrics.decode(blob).one("gfx_clock") == 1
    assert gpu_metrics.decode(blob[:-1]) is None
    assert gpu_metrics.decode(blob[:3] + b"\x63" + blob[4:]) is None


def test_ras_text():
    assert ras.parse_counts("ue: 255\nce: 2\nde: 3") == {"ue": 255, "ce": 2, "de": 3}
    assert ras.parse_counts("Query currently inaccessible") == {}
    pages = "0x0000000a : 0x00001000 : R\n0x0000000b : 0x00001000 : F\n0x0c : 0x1000 : P\n"
    assert ras.parse_failed_pages(pages) == ["0xb"]
    assert ras.parse_aer("Undefined 0\nDLP 2\nTOTAL_ERR_FATAL 2\n") == 2
    events = "current seqno: 3\nFatal Error: count:1, last_seqno:3\n"
    assert ras.parse_events(events) == {"Fatal Error": 1}


def test_clock_levels():
    assert sensors.parse_clock("S: 19Mhz *\n0: 500Mhz \n1: 2100Mhz") == sensors.Clock(19, 500, 2100)
    assert sensors.parse_clock("0: 2.5GT/s, x1 81Mhz\n1: 16.0GT/s, x16 619Mhz *").current == 619
    assert sensors.parse_link_speed("Unknown") is None


@given(st.sampled_from([(1, n) for n in range(11)] + [(2, 1), (3, 0)]), st.binary(), st.booleans())
def test_arbitrary_bytes_give_numbers_or_nothing(version, body, long):
    body = (body * 4000)[:4000] if long else body
    for blob in (body, struct.pack("<HBB", len(body) + 4, *version) + body):
        table = gpu_metrics.decode(blob) or gpu_metrics.Table()
        for fields in (table.fields, *table.partitions, gpu_metrics.decode_partition(blob) or {}):
            assert all(any(n is not None for n in values) for values in fields.values())


FRAGMENTS = ["ue: ", "TOTAL_ERR_FATAL ", "Fatal Error: count:", "0x", " : ", "F", "\n", "1: "]
FRAGMENTS += ["Mhz", " *", " GT/s", "9" * 30, "7", "-", "\N{ARABIC-INDIC DIGIT THREE}"]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary().map(lambda b: b.decode(errors="replace"))))
def test_arbitrary_text_gives_counts_that_fit_64_bits(parts):
    text = "".join(parts)
    counts = [*ras.parse_counts(text).values(), *ras.parse_events(text).values()]
    counts += [int(page, 16) for page in ras.parse_failed_pages(text)]
    counts += [
        ras.parse_aer(text),
        sensors.parse_link_speed(text),
        sensors.parse_clock(text).highest,
    ]
    assert all(0 <= count < 1 << 64 for count in counts if count is not None)


@pytest.mark.parametrize(
    ("version", "size", "start", "places"),
    [
        ((1, 7), 2208, 344 + 232, {"jpeg_busy": 32, "vcn_busy": 96, f"{BELOW}total": 168}),
        ((1, 8), 3872, 344 + 440, {"jpeg_busy": 32, "vcn_busy": 112} | VIOLATIONS),
        ((1, 0), 488, 48, {"jpeg_busy": 32, "vcn_busy": 112} | VIOLATIONS),
    ],
)
def test_a_partitions_engines_and_violations_lie_where_the_kernel_puts_them(
    version, size, start, places
):
    blob = bytearray(struct.pack("<HBB", size, *version).ljust(size, b"\xff"))
    for name, place in places.items():
        struct.pack_into("<H" if name.endswith("busy") else "<Q", blob, start + place, place)
    whole = gpu_metrics.decode(bytes(blob))
    fields = whole.partitions[1] if whole else gpu_metrics.decode_partition(bytes(blob))
    assert {name: values[0] for name, values in fields.items()} == places


def test_tagged_tables_of_one_size_are_each_read_by_their_own_tags():
    ids = {41: "jpeg_busy", 42: "vcn_busy"} | dict(enumerate(VIOLATIONS, 44))
    for id, name in ids.items():
        blob = struct.pack("<HBBiQHQI", 30, 1, 9, 2, 2 << 20 | 1, 60, 4 << 20 | id << 10 | 1, 5)
        assert gpu_metrics.decode(blob).fields == {"junction": (60,), name: (5,)}
