"""Most deltas are one token and nothing else, and travel in a Step's two plain columns.

A server reads those several times as fast as messages. All its workers' tokens pass through its
one process, so each worker does the packing.
"""

from . import engine_pb2 as pb


def pack(step: pb.Step) -> pb.Step:
    """In place. A stream's deltas keep their order."""
    stream_ids, token_ids = [], []
    others: list[pb.StreamDelta] = []
    with_others: set[int] = set()
    for delta in step.deltas:
        stream_id, tokens = delta.stream_id, delta.token_ids
        # Every other field comes only with one of these.
        says_more = delta.finish_reason or delta.logprobs or delta.HasField("prompt")
        if says_more or len(tokens) != 1 or stream_id in with_others:
            others.append(delta)
            with_others.add(stream_id)
        else:
            stream_ids.append(stream_id)
            token_ids.append(tokens[0])
    if stream_ids:
        step.ClearField("deltas")
        step.deltas.extend(others)
        step.plain_stream_ids.extend(stream_ids)
        step.plain_token_ids.extend(token_ids)
    return step
