"""Reads under a deadline: a job that hangs costs one thread, and never another job."""

import asyncio
import multiprocessing
import threading

import pytest

from amdcore import deadline
from amdsim.waiting import until


@pytest.fixture(params=["blocking", "async"])
def run(request):
    readers = deadline.Readers()
    if request.param == "blocking":
        return readers.run
    return lambda *arguments: asyncio.run(readers.run_async(*arguments))


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


def test_quick_jobs_share_a_thread(run, monkeypatch):
    monkeypatch.setattr(deadline, "_HEAD_START", 30)
    found = run(dict.fromkeys("abcdefgh", threading.get_ident), 30)
    assert (list(found), len(set(found.values()))) == (list("abcdefgh"), 1)


def test_slow_jobs_run_side_by_side(run):
    together = threading.Barrier(4, timeout=30)
    assert sorted(run(dict.fromkeys("abcd", together.wait), 30).values()) == [0, 1, 2, 3]


def test_hung_jobs_cost_a_thread_each_and_come_back(run, gate):
    jobs, threads = {"a": gate.wait, "b": gate.wait, "c": lambda: 3}, threading.active_count()
    assert run(jobs, 0.5) == {"c": 3}
    for _ in range(20):
        assert run(jobs, 30) == {"c": 3}
    until(lambda: threading.active_count() <= threads + 2 + 1)  # and the spare one
    gate.set()
    until(lambda: run(jobs, 30) == {"a": True, "b": True, "c": 3})


def test_a_jobs_error_reaches_the_caller_and_stops_no_other_job(run):
    done = []
    with pytest.raises(IndexError):
        run({"a": [].pop, "b": lambda: done.append("b")}, 30)
    assert done == ["b"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_child_does_not_wait_for_its_parents_thread():
    deadline.start(int).result()
    until(lambda: deadline._spare)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: deadline.start(int).result(9)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
