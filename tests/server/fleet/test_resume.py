import pytest

from headrace.core.errors import InternalError, UnavailableError
from headrace_engines.contract import engine_pb2 as pb
from tests.server.fleet.simulated import Fleet

NO_RESUME = {"engine": "vllm", "features": []}
SAMPLED = {"temperature": 1}


def interrupted(sampling=None, **description):
    fleet = Fleet(2, **description)
    stream = fleet.ask([1, 2], sampling=sampling)
    fleet.emit(stream, 10, 11, 12)
    fleet.lose(stream.worker)
    return fleet, stream, stream.worker.link.submits[-1]


def test_an_engine_that_can_resume_is_given_the_answer_so_far():
    fleet, stream, submit = interrupted(SAMPLED)
    assert (submit.prompt_token_ids, submit.generated_token_ids) == ([1, 2], [10, 11, 12])
    fleet.emit(stream, 13)
    assert (list(stream.token_ids), stream.prompt_tokens) == ([10, 11, 12, 13], 2)


def test_elsewhere_a_greedy_answer_goes_on_as_a_longer_prompt():
    _, stream, submit = interrupted({"min_tokens": 5}, **NO_RESUME)
    assert (submit.prompt_token_ids, submit.generated_token_ids) == ([1, 2, 10, 11, 12], [])
    assert (submit.sampling.max_tokens, submit.sampling.min_tokens) == (97, 2)
    assert stream.submit.prompt_token_ids == [1, 2]


@pytest.mark.parametrize("sampling", [SAMPLED, {"presence_penalty": 1}, {"frequency_penalty": 1}])
def test_and_any_other_is_generated_again_with_nothing_repeated(sampling):
    fleet, stream, submit = interrupted(sampling, **NO_RESUME)
    assert submit == stream.submit
    fleet.emit(stream, 10)
    fleet.emit(stream, 11, 12, 13)
    fleet.emit(stream, 14)
    assert (list(stream.token_ids), stream.ending) == ([10, 11, 12, 13, 14], None)


@pytest.mark.parametrize(
    ("tokens", "finish"), [((10, 99, 12, 13), None), ((10, 11), pb.FINISH_REASON_STOP)]
)
def test_a_replay_that_strays_ends_the_stream_with_an_error(tokens, finish):
    fleet, stream, _ = interrupted(SAMPLED, **NO_RESUME)
    link = stream.worker.link
    fleet.emit(stream, *tokens, finish_reason=finish)
    assert isinstance(stream.ending, UnavailableError)
    assert (list(stream.token_ids), link.aborted) == ([10, 11, 12], [stream.id])


def test_a_sampled_stream_waits_for_its_own_engine_and_a_greedy_one_does_not():
    fleet = Fleet(**NO_RESUME)
    sampled, greedy = fleet.ask(sampling=SAMPLED), fleet.ask()
    fleet.emit(sampled, 10)
    fleet.emit(greedy, 10)
    embedded = fleet.start("embedded-0")
    fleet.lose(sampled.worker)
    assert (sampled.worker, greedy.worker) == (None, embedded)
    fleet.expect("worker-0", None)
    assert sampled.worker is embedded
    assert not embedded.link.submits[-1].generated_token_ids, "another engine must replay"


def test_a_stream_moves_to_a_worker_whose_context_it_fits():
    fleet = Fleet(max_model_len=1000)
    stream = fleet.ask([1] * 200)
    fleet.start("short", max_model_len=250)
    long = fleet.start("long", max_model_len=1000, max_num_seqs=1)
    fleet.set_draining(stream.worker, True)
    fleet.ask()
    busy = fleet.ask()
    assert busy.worker is long

    fleet.detach(stream.worker)
    assert stream.worker is None
    fleet.finish(busy)
    assert stream.worker is long


def test_the_context_grows_back_once_a_shorter_worker_has_left_for_good():
    fleet = Fleet(max_model_len=1000)
    fleet.lose(fleet.start("short", max_model_len=250))
    assert fleet.description.max_model_len == 250
    fleet.expect("short", None)
    assert fleet.description.max_model_len == 1000


def test_with_one_worker_streams_wait_for_its_restart_ahead_of_the_queue():
    fleet = Fleet(max_num_seqs=1)
    bound, urgent = fleet.ask(), fleet.ask(priority=-1)
    fleet.lose(bound.worker)
    fleet.expire(bound)
    assert (fleet.is_ready, bound.ending, urgent.ending) == (False, None, None)
    assert fleet.start("worker-0", max_num_seqs=1).link.submitted == [bound.id]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("tokens_first", [(), (1,)], ids=["in prefill", "in decode"])
def test_a_request_that_kills_its_workers_is_failed_alone(workers, tokens_first):
    fleet, kills = Fleet(workers), 0
    streams = [fleet.ask() for _ in range(9)]
    poison = streams[4]
    while running := fleet.running():
        if deadly := poison.worker:
            fleet.emit(poison, *tokens_first)
            fleet.lose(deadly)
            fleet.start(deadly.name)
            kills += 1
        else:
            fleet.finish(running[0])
    assert kills == 4
    assert isinstance(streams.pop(4).ending, InternalError)
    assert {stream.ending for stream in streams} == {"length"}


def test_a_stream_that_advances_between_losses_is_never_blamed():
    fleet = Fleet()
    stream = fleet.ask()
    for token in range(20):
        fleet.emit(stream, *[token] * 4)
        for _ in range(3):
            fleet.lose(stream.worker)
            fleet.start("worker-0")
    assert (len(stream.token_ids), stream.ending) == (80, None)


def test_suspects_are_cleared_in_turn_by_a_few_tokens_and_then_run_together():
    fleet = Fleet()
    suspects = [fleet.ask() for _ in range(3)]
    for _ in range(2):
        fleet.lose(fleet.workers[0])
        fleet.start("worker-0")
    newcomer = fleet.ask()
    for turn, suspect in enumerate(suspects, 1):
        assert fleet.running() == suspects[:turn]
        fleet.emit(suspect, 1, 2, 3, 4)
    assert fleet.running() == [*suspects, newcomer]


def test_with_only_a_draining_worker_left_requests_are_refused_until_it_is_put_back():
    fleet = Fleet(2)
    kept, moved = fleet.ask(), fleet.ask()
    fleet.set_draining(kept.worker, True)
    fleet.detach(moved.worker)
    fleet.refuse_if_deserted("gone")
    assert (kept.ending, str(moved.ending)) == (None, "gone")
    with pytest.raises(UnavailableError):
        fleet.ask()
    fleet.set_draining(kept.worker, False)
    assert fleet.ask().worker is kept.worker
