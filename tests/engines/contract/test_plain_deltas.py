from operator import attrgetter

from hypothesis import given
from hypothesis import strategies as st

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.plain_deltas import pack
from tests.engines.driver import unpacked

MORE = (
    {"finish_reason": pb.FINISH_REASON_STOP},
    {"prompt": pb.PromptUsage()},
    {"logprobs": [pb.TokenLogprobs(logprob=-1)]},
)
DELTAS = st.builds(
    lambda id, tokens, more: pb.StreamDelta(stream_id=id, token_ids=tokens, **more),
    st.integers(0, 3),
    st.lists(st.integers(0, 9), max_size=2),
    st.just({}) | st.sampled_from(MORE),
)


def test_a_delta_with_only_a_token_goes_into_the_columns():
    first = pb.StreamDelta(stream_id=1, token_ids=[7], prompt=pb.PromptUsage(tokens=3))
    step = pack(pb.Step(deltas=[first, pb.StreamDelta(stream_id=2, token_ids=[8])]))
    assert step == pb.Step(deltas=[first], plain_stream_ids=[2], plain_token_ids=[8])


@given(st.lists(DELTAS))
def test_each_stream_is_told_the_same_in_the_same_order(deltas):
    received = pb.Step.FromString(pack(pb.Step(deltas=deltas)).SerializeToString())
    by_stream = attrgetter("stream_id")
    assert sorted(unpacked(received).deltas, key=by_stream) == sorted(deltas, key=by_stream)
