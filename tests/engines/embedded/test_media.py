"""The engine's part in images. The model is a stand-in."""

import threading

import pytest

from headrace_engines.contract import engine_pb2 as pb
from tests.engines.driver import submit
from tests.engines.embedded.stand_ins import PLACEHOLDER, SimulatedModel, drive


def with_image(stream_id, data, **fields):
    return submit(stream_id, [2, PLACEHOLDER, 3], 8, media=[pb.Media(data=data)], **fields)


def test_an_image_counts_in_the_prompt_and_only_the_same_one_hits_the_cache():
    driver = drive()
    images = [b"a" * 40, b"b" * 40, b"a" * 40]
    first, other, again = (driver.run(with_image(*each)) for each in enumerate(images))
    assert first == again != other
    usages = [driver.deltas[number][0].prompt for number in range(3)]
    assert [(usage.tokens, usage.cached_tokens) for usage in usages] == [(42, 0), (42, 0), (42, 32)]


def test_each_image_is_reported_as_progress_and_an_abort_spares_the_rest():
    turn = threading.Semaphore(0)

    class Slow(SimulatedModel):
        def expand(self, token_ids, media, between):
            return super().expand(token_ids, media, lambda: turn.acquire() and between())

    driver = drive(Slow())
    driver.step([submit(0, [PLACEHOLDER] * 4, 8, media=[pb.Media(data=b"a")] * 4)])
    turn.release()
    driver.engine.step()
    assert driver.steps[-1].load == pb.Load(waiting=1, images_read=1)
    driver.step(aborts=[0])
    turn.release(10)
    driver.run(with_image(1, b"b"))
    assert driver.steps[-1].load.images_read == 3


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (with_image(1, b""), "the image is empty"),
        (with_image(1, b"a" * 2000), "2002 tokens"),
        (with_image(1, b"a", prompt_top_logprobs=0), "no prompt logprobs"),
    ],
)
def test_a_bad_image_is_refused_and_others_go_on(bad, cause):
    driver = drive()
    assert list(map(len, driver.run(bad, with_image(2, b"a")))) == [0, 8]
    assert driver.deltas[1][0].finish_reason == pb.FINISH_REASON_REFUSED
    assert cause in driver.deltas[1][0].error
