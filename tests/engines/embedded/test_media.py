"""The engine's part in images. The model is a stand-in."""

import pytest

from headrace_engines.contract import engine_pb2 as pb
from tests.engines.driver import submit
from tests.engines.embedded.stand_ins import PLACEHOLDER, drive


def with_image(stream_id, data, **fields):
    return submit(stream_id, [2, PLACEHOLDER, 3], 8, media=[pb.Media(data=data)], **fields)


def test_an_image_counts_in_the_prompt_and_only_the_same_one_hits_the_cache():
    driver = drive()
    images = [b"a" * 40, b"b" * 40, b"a" * 40]
    first, other, again = (driver.run(with_image(*each)) for each in enumerate(images))
    assert first == again != other
    usages = [driver.deltas[number][0].prompt for number in range(3)]
    assert [(usage.tokens, usage.cached_tokens) for usage in usages] == [(42, 0), (42, 0), (42, 32)]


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
