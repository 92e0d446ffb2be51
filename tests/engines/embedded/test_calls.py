"""Several servers on one engine."""

from tests.engines.driver import Driver, submit
from tests.engines.embedded.stand_ins import drive


def cache_seen_by(driver):
    cached = set()
    for event in (event for step in driver.steps for event in step.cache_events):
        block_hash = event.stored or event.evicted
        assert (block_hash in cached) == bool(event.evicted)
        cached ^= {block_hash}
    return cached


def test_a_late_call_is_told_of_the_whole_cache_and_then_of_its_changes():
    first = drive(blocks=6)
    first.generate([[2] * 50, [3] * 60], 2)
    late = Driver(engine=first.engine)
    late.step()
    assert len(cache_seen_by(late)) == 5
    assert cache_seen_by(late) == cache_seen_by(first)
    # One that comes while blocks are stored and evicted hears of each once.
    last = Driver(engine=first.engine)
    last.generate([[4] * 70], 20)
    assert cache_seen_by(last) == cache_seen_by(late) == cache_seen_by(first)


def test_each_call_is_told_how_many_streams_are_not_its_own():
    one = drive(max_num_seqs=2)
    two = Driver(engine=one.engine)
    one.step([submit(1, [2], 50)])
    two.step([submit(1, [3], 50), submit(2, [4], 50)])
    assert [driver.steps[-1].load.other_streams for driver in (one, two)] == [2, 1]
    assert list(map(len, (one.tokens(1), two.tokens(1)))) == [2, 1]
    one.engine.hang_up(two)
    assert one.step().load.other_streams == 0
