"""A simulated engine: the real worker contract, and no model.

At a fixed pace it gives every stream one token. The n-th is always `FIRST_TOKEN_ID + n`, so that a
client can check what it receives. It is run as a script, with the seconds between two steps,
and the steps that pass before a stream's first token.
"""

import sys
import time
from queue import SimpleQueue
from typing import NoReturn

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call, run_worker

# Past the special tokens and the single bytes of a usual vocabulary.
FIRST_TOKEN_ID = 1000
MAX_OUTPUT_TOKENS = 8192
_PLENTY = 1 << 24


class SimulatedEngine:
    def __init__(self, step_s: float, prefill_steps: int = 0) -> None:
        self._step_s, self._prefill_steps = step_s, prefill_steps
        # None stands for a hang-up.
        self._inbox: SimpleQueue[tuple[Call, pb.Commands | None]] = SimpleQueue()
        self._token_ids: dict[Call, dict[int, range]] = {}
        """Those still to come, for each stream."""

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
        for call, streams in self._token_ids.items():
            if streams:
                call.send(_advance(streams))

    def _obey(self, call: Call, commands: pb.Commands | None) -> None:
        if commands is None:
            self._token_ids.pop(call, None)
            return
        streams = self._token_ids.setdefault(call, {})
        for submit in commands.submits:
            end = FIRST_TOKEN_ID + submit.sampling.max_tokens
            streams[submit.stream_id] = range(FIRST_TOKEN_ID - self._prefill_steps, end)
        for stream_id in commands.aborts:
            streams.pop(stream_id, None)


def _advance(streams: dict[int, range]) -> pb.Step:
    step = pb.Step(batch_sequences=len(streams), batch_tokens=len(streams))
    for stream_id, to_come in list(streams.items()):
        if to_come[0] >= FIRST_TOKEN_ID:
            delta = step.deltas.add(stream_id=stream_id, token_ids=[to_come[0]])
        if len(to_come) > 1:
            streams[stream_id] = to_come[1:]
        else:
            delta.finish_reason = pb.FINISH_REASON_LENGTH
            del streams[stream_id]
    step.load.running = len(streams)
    return step


if __name__ == "__main__":
    run_worker(lambda *_: SimulatedEngine(float(sys.argv[1]), int(sys.argv[2])))
