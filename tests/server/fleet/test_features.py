"""Choices, adapters, features and workers that other servers use, on simulated links."""

import pytest

from headrace.core.errors import InvalidRequestError, QueueFullError, UnsupportedOptionError
from headrace_engines.contract import engine_pb2 as pb
from tests.server.fleet.simulated import USUAL, Fleet, text

PROMPT = text(3, blocks=8)
GRAMMAR = {"grammar": pb.Grammar(lark="start: /a/")}


def having(*features):
    return {"features": [*USUAL["features"], *features]}


@pytest.mark.parametrize("router", ["kv", "least-loaded", "round-robin"])
def test_choices_wait_for_the_first_and_go_to_its_worker(router):
    fleet = Fleet(workers=3, router=router)
    first = fleet.ask(PROMPT)
    others = [fleet.ask(PROMPT, follows=first) for _ in range(3)]
    assert fleet.running() == [first]
    assert fleet.load().queued == 3

    fleet.emit(first, 5)
    assert [each.worker for each in others] == [first.worker] * 3


def test_choices_with_nothing_to_share_do_not_wait():
    fleet = Fleet()
    assert fleet.ask([1, 2], follows=fleet.ask([1, 2])).worker


def test_choices_share_the_refusal_of_the_first():
    fleet = Fleet()
    first = fleet.ask(PROMPT)
    second = fleet.ask(PROMPT, follows=first)
    fleet.emit(first, finish_reason=pb.FINISH_REASON_REFUSED, error="no")
    assert isinstance(second.ending, InvalidRequestError)
    assert fleet.load().queued == 0


def test_waiting_choices_count_against_the_queue():
    fleet = Fleet(max_queue_size=2, max_num_seqs=1)
    first = fleet.ask(PROMPT)
    others = [fleet.ask(PROMPT, follows=first) for _ in range(2)]
    with pytest.raises(QueueFullError):
        fleet.ask()
    fleet.release(others[0])
    assert fleet.ask().ending is None


def test_a_feature_that_no_worker_has_is_refused_by_name():
    with pytest.raises(UnsupportedOptionError, match="embedded engine, does not support grammars"):
        Fleet().ask(parts=GRAMMAR)


def test_a_stream_goes_only_to_a_worker_that_has_its_features():
    fleet = Fleet(workers=2)
    able = fleet.start("able", engine="vllm", **having(pb.FEATURE_GRAMMAR))
    streams = [fleet.ask([topic], parts=GRAMMAR) for topic in range(3)]
    assert {each.worker for each in streams} == {able}

    fleet.lose(able)
    assert {(each.worker, each.ending) for each in streams} == {(None, None)}
    fleet.expect("able", None)
    assert all(isinstance(each.ending, UnsupportedOptionError) for each in streams)


def test_logprobs_that_are_generated_again_are_not_repeated():
    fleet = Fleet(features=[pb.FEATURE_LOGPROBS])
    stream = fleet.ask(sampling={"temperature": 1}, parts={"top_logprobs": 0})
    fleet.emit(stream, 5, logprobs=[pb.TokenLogprobs(logprob=-1)])
    fleet.lose(stream.worker)
    fleet.start("worker-0", features=[pb.FEATURE_LOGPROBS])
    fleet.emit(stream, 5, 6, logprobs=[pb.TokenLogprobs(logprob=each) for each in (-1.5, -2)])
    assert (list(stream.token_ids), [each.logprob for each in stream.logprobs]) == (
        [5, 6],
        [-1, -2],
    )


def test_an_adapter_stays_with_its_worker_until_that_is_much_busier():
    fleet = Fleet(workers=2, **having(pb.FEATURE_ADAPTER))
    adapter = {"adapter": pb.Adapter(digest="a")}
    workers = [fleet.ask([topic], parts=adapter).worker for topic in range(8)]
    assert len(set(workers[:3])) == 1
    assert len(set(workers)) == 2


def test_a_prefix_cached_without_the_adapter_draws_nothing():
    fleet = Fleet(workers=2, **having(pb.FEATURE_ADAPTER))
    warm, cold = fleet.workers
    fleet.announce(warm, "stored", PROMPT)
    assert fleet.ask(PROMPT).worker is warm
    assert fleet.ask(PROMPT, parts={"adapter": pb.Adapter(digest="a")}).worker is cold


def test_the_streams_of_other_servers_take_room_and_count_as_load():
    fleet = Fleet(workers=2, max_num_seqs=2)
    full, busy = fleet.workers
    fleet.on_step(full, pb.Step(load=pb.Load(running=2, other_streams=2)))
    fleet.on_step(busy, pb.Step(load=pb.Load(running=1, other_streams=1)))
    first, second = fleet.ask([1]), fleet.ask([2])
    assert (first.worker, second.worker) == (busy, None)

    fleet.on_step(full, pb.Step(load=pb.Load(running=1, other_streams=1)))
    assert second.worker is full
