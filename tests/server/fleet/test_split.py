"""Prefill and decode workers, on simulated links."""

import asyncio

import pytest

from headrace.core.errors import UnavailableError
from headrace.fleet.joined import JoinedReplica
from headrace.fleet.replica import Surroundings
from headrace.workers.connection import WorkerConnection
from headrace_engines.contract import engine_pb2 as pb
from tests.server.fleet.simulated import BLOCK, USUAL, Fleet, text

LONG = text(3, blocks=40)
SPLITTING = {"features": [*USUAL["features"], pb.FEATURE_KV_TRANSFER], "kv_format": "a"}


def split_fleet(**prefill):
    fleet = Fleet(role=pb.ROLE_DECODE, **SPLITTING)
    (decode,) = fleet.workers
    return fleet, decode, fleet.start("prefill", role=pb.ROLE_PREFILL, **SPLITTING | prefill)


def prefilled(fleet, stream, cached_tokens=0):
    fleet.emit(
        stream,
        finish_reason=pb.FINISH_REASON_PREFILLED,
        kv_transfer_parameters=b"there",
        prompt=pb.PromptUsage(tokens=len(LONG), cached_tokens=cached_tokens),
    )


def first_token(fleet, stream, cached, transferred):
    usage = pb.PromptUsage(tokens=len(LONG), cached_tokens=cached, transferred_tokens=transferred)
    fleet.emit(stream, 5, prompt=usage)


def test_a_long_prompt_goes_to_prefill_and_then_to_decode():
    fleet, decode, prefill = split_fleet()
    stream = fleet.ask(LONG)
    assert stream.worker is prefill
    assert prefill.link.submits[0].prefill_only

    prefilled(fleet, stream, cached_tokens=2 * BLOCK)
    (submit,) = decode.link.submits
    assert (submit.kv_transfer_parameters, submit.prefill_only) == (b"there", False)
    assert not prefill.streams

    first_token(fleet, stream, cached=39 * BLOCK, transferred=39 * BLOCK)
    assert (stream.author, stream.cached_tokens) == (decode, 2 * BLOCK)
    metrics = fleet.metrics
    assert (metrics.split_prefills, metrics.split_fallbacks) == (1, 0)
    assert metrics.transferred_tokens == 39 * BLOCK


def test_short_and_cached_prompts_stay_local():
    fleet, decode, _ = split_fleet()
    fleet.announce(decode, "stored", LONG)
    assert fleet.ask(text(4, blocks=2)).worker is decode
    assert fleet.ask(LONG + text(4, blocks=2)).worker is decode


@pytest.mark.parametrize("other", [{"kv_format": "b"}, {"max_model_len": len(LONG)}])
def test_a_prefill_worker_that_does_not_fit_is_not_used(other):
    fleet, decode, _ = split_fleet(**other)
    assert fleet.ask(LONG).worker is decode


@pytest.mark.parametrize(
    ("role", "kv_format", "warnings"),
    [(pb.ROLE_DECODE, "a", 0), (pb.ROLE_DECODE, "b", 1), (pb.ROLE_UNSPECIFIED, "a", 1)],
)
def test_the_log_tells_of_a_prefill_worker_that_nobody_can_fetch_from(
    role, kv_format, warnings, caplog
):
    fleet = Fleet(role=role, kv_format=kv_format)
    description = pb.Description(**USUAL | SPLITTING, role=pb.ROLE_PREFILL)

    async def join():
        around = Surroundings("model", fleet, fleet.metrics, print, 100)
        replica = JoinedReplica("prefill", "embedded", "prefill", around)
        replica._attach(WorkerConnection(description))
        await replica.stop()

    asyncio.run(join())
    assert caplog.text.count("worker prefill gets no prompts") == warnings


@pytest.mark.parametrize("mishap", ["lost", "failed"])
def test_a_mishap_on_the_prefill_worker_falls_back_to_local_prefill(mishap):
    fleet, decode, prefill = split_fleet()
    fleet.start("spare", role=pb.ROLE_PREFILL, **SPLITTING)
    stream = fleet.ask(LONG)
    if mishap == "lost":
        fleet.detach(prefill)
    else:
        fleet.emit(stream, finish_reason=pb.FINISH_REASON_FAILED, error="no")
    assert stream.worker is decode
    assert not decode.link.submits[0].kv_transfer_parameters
    assert fleet.metrics.split_fallbacks == 1


def test_a_failed_transfer_is_counted():
    fleet, _, _ = split_fleet()
    stream = fleet.ask(LONG)
    prefilled(fleet, stream)
    first_token(fleet, stream, cached=0, transferred=0)
    assert (fleet.metrics.split_fallbacks, stream.cached_tokens) == (1, 0)


def test_with_prefill_full_a_long_prompt_waits_only_if_it_would_stall_a_stream():
    fleet, decode, prefill = split_fleet(max_num_seqs=1)
    first, second, third = (fleet.ask(text(topic, blocks=40)) for topic in (3, 4, 5))
    assert (first.worker, second.worker, third.worker) == (prefill, decode, None)
    assert fleet.ask([1, 2]).worker is decode

    prefilled(fleet, first)
    assert (first.worker, third.worker) == (decode, prefill)


def test_a_hang_up_during_prefill_frees_the_prefill_worker():
    fleet, decode, prefill = split_fleet()
    stream = fleet.ask(LONG)
    fleet.release(stream)
    assert (prefill.link.aborted, prefill.streams, decode.link.submits) == ([stream.id], {}, [])


def test_prefill_workers_alone_answer_nothing():
    fleet, decode, _ = split_fleet()
    fleet.detach(decode)
    fleet.refuse_if_deserted("gone")
    assert not fleet.is_ready
    with pytest.raises(UnavailableError):
        fleet.ask(LONG)
