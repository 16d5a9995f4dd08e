"""State files, sockets, streams, directory watches and logs."""

import asyncio
import json
import os
import stat
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from amdcore import directory_watch, logs, sockets, store, streams
from amdcore.cell import Cell
from amdcore.host import Host
from amdcore.proto import holds_pb2, holds_pb2_grpc, verdicts_pb2


def run(coroutine):
    async def limited():
        async with asyncio.timeout(60):
            return await coroutine

    return asyncio.run(limited())


def test_a_version_1_file_opens(tmp_path):
    path = tmp_path / "holds.json"
    path.write_text('{"version": 1, "data": {"boot_id": "b", "holds": [{"bdf": "x"}], "later": 1}}')
    assert store.read_message(path, holds_pb2.Holds) == holds_pb2.Holds(
        boot_id="b", holds=[{"bdf": "x"}]
    )


@pytest.mark.parametrize(
    "content", ["", "[]", '{"version": 2, "data": {}}', '{"version": 1, "data": {"holds": 3}}']
)
def test_an_unusable_file_is_damaged_and_not_empty(tmp_path, content):
    (tmp_path / "holds.json").write_text(content)
    with pytest.raises(store.Damaged, match=r"holds\.json"):
        store.read_message(tmp_path / "holds.json", holds_pb2.Holds)


def test_an_oversized_file_is_refused_with_the_limit(tmp_path):
    store.write(tmp_path / "state", {"a": "x" * (16 << 20)})
    with pytest.raises(store.Damaged, match="limit of 16 MiB"):
        store.read(tmp_path / "state")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    store.write(tmp_path / "state", {"a": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        store.write(tmp_path / "state", {"a": 2})
    assert (store.read(tmp_path / "state"), os.listdir(tmp_path)) == ({"a": 1}, ["state"])


def test_a_slow_reader_gets_the_newest_value():
    async def scenario():
        cell = Cell(0)
        async with aclosing(cell.watch()) as watch:
            first = await anext(watch)
            cell.set(1)
            cell.set(2)
            return first, await anext(watch)

    assert run(scenario()) == (0, 2)


def owner(host, cell):
    class Servicer(holds_pb2_grpc.PartitionerServiceServicer):
        async def WatchHolds(self, request, context):
            async for boot_id in cell.watch():
                yield holds_pb2.WatchHoldsResponse(holds={"boot_id": boot_id})

    host.run_dir.mkdir(parents=True, exist_ok=True)
    add = holds_pb2_grpc.add_PartitionerServiceServicer_to_server
    return sockets.Listener(host.socket("partitioner"), lambda server: add(Servicer(), server))


def test_a_follower_starts_from_the_file_keeps_the_last_state_and_reconnects(root):
    async def scenario():
        host, cell = Host(root), Cell("first")
        store.write_message(streams.holds_file(host), holds_pb2.Holds(boot_id="stored"))
        follower = streams.holds(host)
        seen = [follower.state.value.holds.boot_id]
        follower.state.on_change(lambda: seen.append(follower.state.value.holds.boot_id))
        task = asyncio.create_task(follower.run())
        for change in ("second", "third"):
            listener = owner(host, cell)
            await listener.start()
            await follower.live.until(bool)
            cell.set(change)
            await follower.state.until(lambda state: state.holds.boot_id == cell.value)
            await listener.stop()
            await follower.live.until(lambda live: not live)
        task.cancel()
        return seen

    assert run(scenario()) == ["stored", "first", "second", "third"]


def test_a_socket_is_private_and_a_predecessor_does_not_remove_it(root):
    async def scenario():
        old, new = owner(Host(root), Cell("")), owner(Host(root), Cell(""))
        await old.start()
        await new.start()
        await old.stop()
        assert sockets.is_served(new.path)
        assert stat.S_IMODE(new.path.stat().st_mode) == 0o600
        await new.stop()
        return os.listdir(new.path.parent)

    assert run(scenario()) == []


def test_calls_that_meet_a_stopping_server_do_not_eat_memory(tmp_path):
    program = Path(__file__).with_name("dying_server.py")
    assert subprocess.run([sys.executable, program], cwd=tmp_path, check=False).returncode == 0


@pytest.mark.parametrize("used_up", [False, True])
def test_a_new_file_wakes_a_watch_even_when_inotify_is_used_up(used_up, tmp_path, monkeypatch):
    def exhausted(**_):
        raise OSError(24, "Too many open files")

    async def scenario():
        with directory_watch.DirectoryWatch(tmp_path, poll=0.01 if used_up else 3600) as watch:
            for name, delay in (("early", 0), ("late", 0.1)):
                asyncio.get_running_loop().call_later(delay, (tmp_path / name).touch)
                while not (tmp_path / name).exists():
                    await watch.wait()
        return sorted(os.listdir(tmp_path))

    if used_up:
        monkeypatch.setattr("asyncinotify.Inotify", exhausted)
    assert run(scenario()) == ["early", "late"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_foreign_text_cannot_forge_a_log_line_and_a_lasting_state_is_said_once(
    capsys, monkeypatch, log_format
):
    monkeypatch.setattr(logs.logging.root, "handlers", [])
    monkeypatch.setattr(logs.logging.root, "level", logs.logging.root.level)
    logs.configure("test", "info", log_format)
    log, pod = logs.get("test"), 'a"\nlevel=error \x1b[2J 100%s'
    for _ in range(3):
        log.standing("key", "waiting", pod=pod)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert json.dumps(pod) in line


def test_verdicts_start_from_the_newest_copy_that_is_whole(root):
    main, twin, spare = streams.verdicts_copies(Host(root))
    store.write_message(twin, verdicts_pb2.Verdicts(revision=1))
    main.write_text("{")
    assert streams.verdicts(Host(root)).state.value.verdicts.revision == 1
    store.write_message(spare, verdicts_pb2.Verdicts(revision=2))
    assert streams.verdicts(Host(root)).state.value.verdicts.revision == 2
