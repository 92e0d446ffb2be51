"""Which adapters the engine holds and runs together. The model is a stand-in."""

import random

import pytest

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.adapters import CONFIG_FILE, WEIGHTS_FILE, digest_of
from tests.engines.driver import submit
from tests.engines.embedded.stand_ins import drive

PROMPT = [2, 3, 4, 5] * 5


@pytest.fixture
def using(tmp_path):
    def using(name, stream_id=0, max_tokens=8):
        if not name:
            return submit(stream_id, PROMPT, max_tokens)
        folder = tmp_path / name
        if not folder.exists():
            folder.mkdir()
            (folder / CONFIG_FILE).write_text(name)
            (folder / WEIGHTS_FILE).touch()
        adapter = pb.Adapter(digest=digest_of(folder), folder=str(folder))
        return submit(stream_id, PROMPT, max_tokens, adapter=adapter)

    return using


@pytest.mark.parametrize("on_device", [False, True])
def test_mixed_streams_get_what_they_get_alone_within_the_limits(using, on_device):
    names, rng = ["", "a", "b", "c", "d", "e"], random.Random(0)
    expected = {name: drive().run(using(name, 0, 30))[0] for name in names}
    assert len(set(map(tuple, expected.values()))) == len(names)
    driver = drive(blocks=12, on_device=on_device, max_loras=2, max_cpu_loras=3)
    asked, aborted = [], set()
    for number in range(150):
        asked.append((rng.choice(names), rng.randint(1, 30)))
        aborts = [rng.randrange(number + 1)] * (rng.random() < 0.3)
        aborted.update(aborts)
        driver.step([using(asked[-1][0], number, asked[-1][1])], aborts)
        assert len(driver.model.adapters) <= 3
    driver.finish()
    for number, (name, count) in enumerate(asked):
        got = driver.tokens(number)
        assert got == expected[name][: len(got) if number in aborted else count]
    assert max(map(len, driver.model.passes)) == 2


def test_the_adapter_unused_for_longest_makes_way(using):
    driver = drive(max_loras=1, max_cpu_loras=2)
    for name in "abacab":
        driver.run(using(name))
    assert driver.model.added == ["a", "b", "c", "b"]


def test_a_stream_that_waits_for_a_seat_holds_up_no_plain_one_and_is_not_overtaken(using):
    driver = drive(max_loras=1)
    driver.run(using("a"))
    driver.step([using("a", 1, 20)])
    driver.run(using("b", 2), using("a", 3), using("", 4))
    ends = [d.stream_id for step in driver.steps for d in step.deltas if d.finish_reason]
    assert ends == [0, 4, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("unfit", {}, "does not fit"),
        ("a", {"digest": "0" * 32}, "have changed"),
        ("a", {"folder": "/nowhere"}, "cannot read"),
        ("a", {"folder": "\0"}, "cannot read"),
    ],
)
def test_a_bad_adapter_is_refused_and_gives_up_its_seat(using, name, change, cause):
    bad = [using(name, 1), using(name, 2)]
    for each in bad:
        each.adapter.MergeFrom(pb.Adapter(**change))
    driver = drive(max_loras=1)
    assert list(map(len, driver.run(*bad, using("b", 3), using("", 4)))) == [0, 0, 8, 8]
    for [delta] in (driver.deltas[1], driver.deltas[2]):
        assert delta.finish_reason == pb.FINISH_REASON_REFUSED
        assert cause in delta.error
