"""A simulated engine: the real worker contract, and no model.

At a fixed pace it gives every stream one token. The n-th is always `FIRST_TOKEN_ID + n`, so that a
client can check what it receives. It is run as a script, with the seconds between two steps,
and the steps that pass before a stream's first token.
"""

import sys
import time
from collections.abc import Iterator
from queue import SimpleQueue
from typing import NoReturn

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call, run_worker

# Past the special tokens and the single bytes of a usual vocabulary.
FIRST_TOKEN_ID = 1000
MAX_OUTPUT_TOKENS = 8192
_PLENTY = 1 << 24


def _encoded(
    stream_id: int, place: int, finish: pb.FinishReason = pb.FINISH_REASON_UNSPECIFIED
) -> bytes:
    """A step with one delta. Such bytes can be joined, at a fraction of the cost of messages."""
    token_ids = [FIRST_TOKEN_ID + place]
    delta = pb.StreamDelta(stream_id=stream_id, token_ids=token_ids, finish_reason=finish)
    return pb.Step(deltas=[delta]).SerializeToString()


# Each of these ids takes two bytes, which end a delta that has no finish reason.
_TOKEN_BYTES = [_encoded(0, place)[-2:] for place in range(MAX_OUTPUT_TOKENS)]


class SimulatedEngine:
    def __init__(self, step_s: float, prefill_steps: int = 0) -> None:
        self._step_s, self._prefill_steps = step_s, prefill_steps
        # None stands for a hang-up.
        self._inbox: SimpleQueue[tuple[Call, pb.Commands | None]] = SimpleQueue()
        self._streams: dict[Call, dict[int, Iterator[bytes]]] = {}
        """The deltas that each has still to give."""

    def describe(self) -> pb.Description:
        return pb.Description(
            contract_version=CONTRACT_VERSION,
            engine="simulated",
            compute_path="simulated, with no model",
            vocab_size=_PLENTY,
            max_model_len=2 * MAX_OUTPUT_TOKENS,
            max_num_seqs=_PLENTY,
            max_num_batched_tokens=_PLENTY,
            block_size=16,
            total_blocks=_PLENTY,
        )

    def receive(self, call: Call, commands: pb.Commands) -> None:
        self._inbox.put((call, commands))

    def hang_up(self, call: Call) -> None:
        self._inbox.put((call, None))

    def run(self) -> NoReturn:
        while True:
            began = time.monotonic()
            self.step()
            time.sleep(max(0, began + self._step_s - time.monotonic()))

    def step(self) -> None:
        while not self._inbox.empty():
            self._obey(*self._inbox.get())
        for call, streams in self._streams.items():
            if streams:
                call.send(_advance(streams))

    def _obey(self, call: Call, commands: pb.Commands | None) -> None:
        if commands is None:
            self._streams.pop(call, None)
            return
        streams = self._streams.setdefault(call, {})
        for submit in commands.submits:
            streams[submit.stream_id] = _deltas(submit, self._prefill_steps, streams)
        for stream_id in commands.aborts:
            streams.pop(stream_id, None)


def _deltas(
    submit: pb.Submit, prefill_steps: int, streams: dict[int, Iterator[bytes]]
) -> Iterator[bytes]:
    """With the last, it leaves `streams`."""
    id, last = submit.stream_id, submit.sampling.max_tokens - 1
    before_token = _encoded(id, 0)[:-2]
    yield from [b""] * prefill_steps
    for place in range(last):
        yield before_token + _TOKEN_BYTES[place % MAX_OUTPUT_TOKENS]
    del streams[id]
    yield _encoded(id, last % MAX_OUTPUT_TOKENS, pb.FINISH_REASON_LENGTH)


def _advance(streams: dict[int, Iterator[bytes]]) -> pb.Step:
    deltas = [next(each) for each in list(streams.values())]
    step = pb.Step.FromString(b"".join(deltas))
    step.batch_sequences = step.batch_tokens = len(deltas)
    step.load.running = len(streams)
    return step


if __name__ == "__main__":
    run_worker(lambda *_: SimulatedEngine(float(sys.argv[1]), int(sys.argv[2])))
