"""The kill run notices every way in which a client can be let down."""

import asyncio

import pytest

from headrace.bench.run import Reply
from load_tests.chat.model import fetch_model
from load_tests.fleet.engine import Engine
from load_tests.fleet.kills import measure_kills
from load_tests.fleet.ledger import Answer, Kill, Ledger
from tests.tiny_models import real_or_random_llama


def answer(text="water turns it", worker="embedded-0"):
    """Its tokens come between 11 s and 15 s."""
    return Answer(0, Reply(10, 5, 1, pauses_s=(0.1, 0.5), text=text, worker=worker))


def test_a_lost_word_and_a_failed_stream_each_miss_the_goal():
    undisturbed = {0: answer()}
    assert "missed" not in Ledger(undisturbed, [answer()]).render()
    assert "| 1 | 0: **missed** |" in Ledger(undisturbed, [answer("water it")]).render()
    report = Ledger(undisturbed, [answer()], failures=["answered 503"]).render()
    assert "| failed streams | 1 | 0: **missed** |" in report
    assert "answered 503" in report


@pytest.mark.parametrize(
    ("kill", "cut"),
    [
        (Kill("embedded-0", 12), True),
        (Kill("embedded-1", 12), False),
        (Kill("embedded-0", 10.5), False),
        (Kill("embedded-0", 16), False),
    ],
)
def test_an_answer_is_cut_only_by_the_death_of_its_worker_between_its_tokens(kill, cut):
    assert answer().was_cut_by(kill) is cut


@pytest.mark.slow
def test_real_workers_are_killed_under_streams_that_go_on(tmp_path):
    model = fetch_model(str(real_or_random_llama(tmp_path)))
    ledger = asyncio.run(measure_kills(Engine.embedded("float32", []), model, kills=2, streams=8))
    assert [kill.worker for kill in ledger.kills] == ["embedded-0", "embedded-1"]
    assert ledger.moves > 0
    assert (ledger.failures, ledger.differing) == ([], [])
