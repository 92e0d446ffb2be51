"""The routing load favours no policy, and its verdicts follow from the replies."""

import asyncio

import pytest

from headrace.bench.prompts import Prompts
from headrace.bench.run import Reply
from load_tests.chat.results import BenchmarkError, Run
from load_tests.fleet.chats import AT_ONCE, TURNS, Chats
from load_tests.fleet.routing import Routing, measure_routing
from load_tests.fleet.unshared import Unshared
from tests.load_tests.recording_client import RecordingClient

PROMPTS = Prompts([f"word{number}" for number in range(1000)])
CHATS = Chats(count=12, opening_words=900)


def play(clients, label="kv"):
    return asyncio.run(CHATS.play(clients, PROMPTS, label, run=0))


def runs(first_token_s, cached_tokens=0, wall_s=1.0):
    return [Run(wall_s, [Reply(0, 1, first_token_s, 1000, cached_tokens, 16)])]


def row(result, name):
    [found] = (line for line in result.render().splitlines()[2:] if name in line.split("|")[1])
    return found


def test_round_robin_keeps_a_chat_in_place_about_half_the_time():
    workers = [
        [CHATS.order(turn, 0).index(chat) % 2 for turn in range(TURNS)] for chat in range(12)
    ]
    stays = [own[turn] == own[turn - 1] for own in workers for turn in range(1, TURNS)]
    assert 0.35 < sum(stays) / len(stays) < 0.65


def test_chats_resend_their_history_and_only_later_turns_count():
    client = RecordingClient()
    run = play([client])
    assert client.most_in_flight == AT_ONCE
    assert {len(opening.split()) for opening in client.openings} == {900}
    assert [reply.prompt_tokens for reply in run.replies] == [3] * 12 + [5] * 12 + [7] * 12


def test_a_pinned_chat_never_changes_its_server():
    first, second = RecordingClient(), RecordingClient()
    play([first, second])
    assert len(first.openings) == len(second.openings) == 6
    assert not first.openings & second.openings


def test_no_policy_finds_the_prompts_of_another_in_the_cache():
    client = RecordingClient()
    play([client], "pinned")
    play([client], "cache-aware")
    assert len(client.openings) == 24


@pytest.mark.parametrize(
    ("policy", "name", "first_token_s", "ending"),
    [
        ("round-robin", "round-robin", 3.1, "| 3.10x | 3x: met |"),
        ("round-robin", "round-robin", 2.9, "| 2.90x | 3x: **missed** |"),
        ("cache-aware", "cache_aware", 1.4, "| 1.40x | 1.5x: **missed** |"),
        ("pinned", "pinned", 0.88, "within 15%: met |"),
        ("pinned", "pinned", 0.86, "within 15%: **missed** |"),
    ],
)
def test_each_policy_is_judged_against_kv(policy, name, first_token_s, ending):
    result = Routing({"kv": runs(1.0, cached_tokens=900), policy: runs(first_token_s)})
    assert "| 1,000 | 1,000 | 90% |" in row(result, "`kv`")
    assert row(result, name).endswith(ending)


def test_a_peer_that_routed_blind_is_not_passed_off_as_cache_aware():
    measured = {"cache-aware": runs(1.0)}
    assert "lacked the tokens of 48" in Routing(measured, {"cache-aware": 48}).render()
    assert "lacked" not in Routing(measured, {"cache-aware": 0}).render()


def test_no_goal_is_called_met_without_kv():
    assert ": met" not in Routing({"round-robin": runs(1.0)}).render()


@pytest.mark.parametrize(("wall_s", "outcome"), [(1.02, "met"), (1.04, "**missed**")])
def test_kv_may_lose_three_percent_on_unshared_prompts(wall_s, outcome):
    result = Unshared({"kv": runs(0.1, wall_s=wall_s), "least-loaded": runs(0.1)})
    assert row(result, "`kv`").endswith(f"within 3%: {outcome} |")


def test_a_missing_router_is_an_error_before_anything_starts(tmp_path):
    with pytest.raises(BenchmarkError, match="needs --vllm-router"):
        asyncio.run(measure_routing(None, None, CHATS, ["cache-aware"], 1, tmp_path / "absent"))
