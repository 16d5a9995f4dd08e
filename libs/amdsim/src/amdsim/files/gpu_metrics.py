"""The binary `gpu_metrics` table, in every version.

Members are listed in order and aligned as a C compiler would, where amdcore has offsets, so the
two check each other.
"""

import struct
from collections.abc import Mapping, Sequence

from amdsim.files import refusals, telemetry
from amdsim.machine import OLD_KERNEL, Machine, SimGpu
from amdsim.tree import Files

Values = Mapping[str, Sequence[int]]
# Each member is name:type[:count]. One without a value reads as all ones.
_HEAD = "junction:H memory:H vr:H power:H gfx:H umc:H"
_TIME = "energy:Q time:Q"
_THROTTLED = "samples:I prochot:I ppt:I socket:I vr_hot:I hbm_hot:I"
_LINKS = (
    "lock:I lanes:H speed:H _:H:2 _:I:2 traffic:Q bandwidth:Q recoveries:Q replays:Q rollovers:Q"
)
_NAKS, _XGMI = "naks_sent:I naks_received:I", "read:Q:8 written:Q:8"
_CLOCKS = "_:Q gfxclk:H:8 socclk:H:4 vclk:H:4 dclk:H:4 uclk:H partitions:H"
_LATE = f"{_HEAD} peak:Q {_TIME} {_THROTTLED} {_LINKS} {_NAKS} {_XGMI} links:H:8 _:H {_CLOCKS}"


def _records(jpegs: int, counters: int) -> str:
    members = (f"busy{n}:I:8 jpeg{n}:H:{jpegs} vcn{n}:H:4 _:Q:{8 * counters}" for n in range(8))
    return f"_:Q:0 {' '.join(members)} _:I"


STRUCTS = {
    "1.3": "edge:H junction:H memory:H _:H:3 gfx:H umc:H _:H power:H energy:Q time:Q _:H:7 "
    "gfxclk:H socclk:H uclk:H vclk:H dclk:H _:H:2 _:I fan:H lanes:H speed:H _:I:2 hbm:H:4 _:Q:3",
    "1.4": f"{_HEAD} vcn0:H:4 {_TIME} _:I {_LINKS} {_XGMI} {_CLOCKS}",
    "1.5": f"{_HEAD} vcn0:H:4 jpeg0:H:32 {_TIME} _:I {_LINKS} {_NAKS} {_XGMI} {_CLOCKS}",
    "1.6": f"{_HEAD} {_TIME} {_THROTTLED} {_LINKS} {_NAKS} {_XGMI} {_CLOCKS} {_records(32, 1)}",
    "1.7": f"{_LATE} {_records(32, 2)}",
    "1.8": f"{_LATE} {_records(40, 5)}",
    "2.1": "centidegrees:H _:H:11 centipercent:H time:Q milliwatts:H _:H:11 gfxclk:H _:H:27",
    "3.0": "centidegrees:H _:H:18 gfx:H _:H:29 time:Q milliwatts:I _:H:29 gfxclk:H _:H:44",
}
# Version 1.9 tags each member with its place in this list.
_TAGGED = (
    f"{_HEAD} peak:Q {_TIME} {_THROTTLED} lock:I lanes:H speed:H _:H _:H _:I _:I traffic:Q "
    f"bandwidth:Q recoveries:Q replays:Q rollovers:Q {_NAKS} {_XGMI} links:H:8 {_CLOCKS} _:I "
    "busy:I:8 jpeg0:H:40 vcn0:H:4"
)


def render(machine: Machine) -> Files:
    return {
        f"{gpu.directory}/gpu_metrics": refusals.of_sensors(machine, gpu)
        or pack(_version(machine, gpu), _values(machine, gpu))
        for gpu in machine.gpus
        if gpu.slots
    }


def pack(version: str, values: Values) -> bytes:
    tagged = version == "1.9"
    members = (_TAGGED if tagged else STRUCTS[version]).split()
    body = bytearray(4) + (struct.pack("<i", len(members)) if tagged else b"")
    for place, member in enumerate(members):
        name, code, digits = f"{member}:1".split(":")[:3]
        count, width = int(digits), struct.calcsize(code)
        if tagged:
            body += struct.pack("<Q", "BbHhIiQq".index(code) << 20 | place << 10 | count)
        else:
            body += b"\xff" * (-len(body) % width)
        given = [value % (1 << 8 * width) for value in values.get(name, ())[:count]]
        body += struct.pack(f"<{len(given)}{code}", *given).ljust(count * width, b"\xff")
    body += b"" if tagged else b"\xff" * (-len(body) % 8)
    body[:4] = struct.pack("<HBB", len(body), *map(int, version.split(".")))
    return bytes(body)


def _version(machine: Machine, gpu: SimGpu) -> str:
    if chosen := gpu.part(telemetry.Sensors).table:
        return chosen
    if gpu.model.modes:
        return "1.5" if machine.kernel == OLD_KERNEL else "1.9"
    if gpu.model.carve_out:
        return "3.0" if gpu.model.gfx_version >= 110500 else "2.1"
    return "1.3"


def _values(machine: Machine, gpu: SimGpu) -> Values:
    now, sensors = telemetry.load(machine, gpu), gpu.part(telemetry.Sensors)
    xccs, model = gpu.model.xccs // gpu.partitions, gpu.model
    single = {
        **dict.fromkeys(("prochot", "ppt", "vr_hot", "hbm_hot", "fan", "rollovers"), 0),
        "edge": now.temperature - 6,
        "junction": now.temperature,
        "vr": 40,
        "memory": now.temperature - 8,
        "centidegrees": (now.temperature - 6) * 100,
        "power": now.power,
        "milliwatts": now.power * 1000,
        "energy": 10**9,
        "gfx": now.activity,
        "centipercent": now.activity * 100,
        "umc": now.activity // 2,
        "samples": sensors.samples,
        "socket": sensors.throttled_samples,
        "peak": 5300,
        "lanes": 16,
        "speed": 320 if model.modes else 160,
        "traffic": 81_000,
        "bandwidth": 18,
        "recoveries": 1,
        "replays": 2,
        "naks_sent": 3,
        "naks_received": 4,
        "uclk": 900,
        "partitions": gpu.partitions,
    }
    values: dict[str, Sequence[int]] = {name: [value] for name, value in single.items()}
    values |= {"gfxclk": [now.clock] * model.xccs, "socclk": [28], "vclk": [29], "dclk": [22]}
    values |= {"vcn0": [0] * 4, "jpeg0": [0] * 8}
    values |= {f"busy{n}": [busy] * xccs for n, busy in enumerate(now.busy)}
    values["busy"] = [busy for busy in now.busy for _ in range(xccs)]
    if not model.rdna:
        values["hbm"] = [now.temperature - 8] * 4
    if gpu.hive:  # the first link is the GPU's own place in the hive, and unused
        values["links"] = [-1, *(int(n not in sensors.links_down) for n in range(1, 8))]
        values["read"], values["written"] = [-1, *[4096] * 7], [-1, *[2048] * 7]
    return values
