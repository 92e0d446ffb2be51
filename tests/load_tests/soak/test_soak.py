"""A slice of the soak, and proof that each of its checks can fail."""

import asyncio
import json
import mmap
import os
import subprocess
import sys

import pytest

from load_tests.soak.answers import chat_text
from load_tests.soak.holdings import Memory, Size, leaks, size_of
from load_tests.soak.ledger import BrokenPromiseError, Entry, Ledger, Outage, RefusedError
from load_tests.soak.report import render
from load_tests.soak.run import Findings, Plan, faults_in_log, soak
from load_tests.soak.wire import Response

LOST = "The model's process ended while it ran this request."
FILLS_WHEN_TOLD = """
import mmap, sys
memory = mmap.mmap(-1, 64 << 20, int(sys.argv[1]))
input("mapped\\n")
memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
print("filled", flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_a_round_of_every_harm_breaks_no_promise(tmp_path):
    found = asyncio.run(soak(tmp_path, Plan(0, visits_per_s=25, harm_pause_s=0, seed=1)))
    assert found.faults(with_memory=False) == [], render(found)
    assert {ending for _, ending in found.ledger.endings} >= {"correct", "hung up"}
    assert found.events["kills of chat"] == 1
    assert found.events["bytes sent on lent sockets"] > 0
    assert all(found.counted.values())


def entered(ledger, model="double", **fields):
    ledger.open.add(entry := Entry("batched", model, **{"began_at": 5, "reach": "yes"} | fields))
    return entry


def faults_of(ledger):
    return Findings(ledger).faults(with_memory=True)


def test_a_request_must_end_and_only_once():
    entry = entered(ledger := Ledger())
    assert faults_of(ledger) == ["batched to double never ended"]
    ledger.end(entry, "correct")
    assert faults_of(ledger) == []
    ledger.end(entry, "correct")
    assert faults_of(ledger) == ["batched to double: it ended twice (1x)"]


@pytest.mark.parametrize(
    ("fields", "message", "is_allowed"),
    [
        ({}, LOST, True),
        ({"began_at": 7}, LOST, False),
        ({"model": "chat"}, LOST, False),
        ({}, "The server failed on this request.", False),
        ({}, f"{LOST} See /srv/models/log.", False),
        ({"model": "chain", "due_error": "negative"}, "a number is negative", True),
        ({"model": "chain"}, "a number is negative", False),
    ],
)
def test_an_error_needs_a_cause_that_the_soak_gave(fields, message, is_allowed):
    ledger = Ledger(outages=[Outage(("double",), ended_at=6)])
    ledger.refused(entered(ledger, **fields), message)
    assert (faults_of(ledger) == []) is is_allowed


def test_a_bad_request_must_not_be_answered():
    ledger = Ledger()
    ledger.end(entered(ledger, due_error="negative"), "correct")
    assert "a bad request was answered" in faults_of(ledger)[0]


@pytest.mark.parametrize(
    ("good", "bad", "agrees"),
    [(2, 0, True), (2, 1, True), (3, 0, True), (1, 0, False), (2, 2, False), (1, 1, False)],
)
def test_the_servers_counters_must_agree_with_the_clients(good, bad, agrees):
    ledger = Ledger()
    for reach, ending in [("yes", "correct")] * 2 + [("perhaps", "hung up"), ("no", "hung up")]:
        ledger.end(entered(ledger, reach=reach), ending)
    ledger.reconcile("double", {True: good, False: bad})
    assert (faults_of(ledger) == []) is agrees


def stream(*events):
    response = Response()
    response.status = 200
    for event in events:
        response.on_body(f"data: {event if event == DONE else json.dumps(event)}\n\n".encode())
    return response


def piece(text, reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}


DONE, LAST, USAGE = (
    "[DONE]",
    piece("b", "length"),
    {"choices": [], "usage": {"completion_tokens": 2}},
)


def test_a_stream_has_one_end_and_all_its_tokens():
    assert chat_text(stream(piece("a"), LAST, USAGE, DONE), 2, is_streamed=True) == "ab"
    for events, tokens in (
        ((piece("a"), LAST, USAGE), 2),
        ((piece("a"), USAGE, DONE), 2),
        ((piece("a"), LAST, USAGE, DONE, DONE), 2),
        ((LAST, LAST, USAGE, DONE), 2),
        ((piece("a"), LAST, USAGE, DONE), 3),
    ):
        with pytest.raises(BrokenPromiseError):
            chat_text(stream(*events), tokens, is_streamed=True)
    with pytest.raises(RefusedError, match="lost"):
        chat_text(stream(piece("a"), {"error": {"message": "lost"}}), 2, is_streamed=True)


def test_a_count_that_does_not_come_back_is_a_leak():
    before = {"KV blocks in use": 0, "child processes": 9}
    assert leaks(before, before) == []
    assert len(leaks(before, {"KV blocks in use": 1, "child processes": 8})) == 2


def test_memory_may_grow_while_it_warms_up_and_may_spike_but_may_not_creep():
    memory = Memory()
    memory.samples["warms up"] = [Size(50, 20)] * 150 + [Size(100, 70)] * 1649 + [Size(200, 170)]
    memory.samples["creeps"] = [Size(100 + n / 250, 70) for n in range(1800)]
    assert memory.faults() == ["the resident memory of creeps grew by 6.0% of its resident size"]


def test_pages_of_files_that_the_system_takes_back_hide_no_leak():
    memory = Memory()
    memory.samples["leaks"] = [Size(100, 60)] * 900 + [Size(90, 66)] * 900
    memory.samples["is within the bound"] = [Size(100, 60)] * 900 + [Size(90, 64)] * 900
    assert memory.faults() == [
        "the anonymous and shared memory of leaks grew by 6.0% of its resident size"
    ]


@pytest.mark.parametrize("flags", [mmap.MAP_PRIVATE, mmap.MAP_SHARED])
def test_private_and_shared_memory_are_both_measured(flags):
    """In a process of its own, as this one may free or take as much at any moment."""
    command = [sys.executable, "-c", FILLS_WHEN_TOLD, str(flags)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        before = size_of(child.pid)
        os.write(child.stdin.fileno(), b"\n")
        child.stdout.readline()
        assert size_of(child.pid).anonymous - before.anonymous == pytest.approx(64 << 20, rel=0.05)


def test_a_stack_trace_in_the_log_is_a_fault():
    log = "ready\nerror: request 7 failed\nTraceback (most recent call last):\n  File"
    assert faults_in_log(log) == ["the log says: error: request 7 failed"]
