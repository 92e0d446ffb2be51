"""A simulated engine: the real worker contract, and no model.

At a fixed pace it gives every stream one token. The n-th is always `FIRST_TOKEN_ID + n`, so that a
client can check what it receives. It is run as a script, with the seconds between two steps,
and the steps that pass before a stream's first token.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, repeat
from queue import SimpleQueue
from typing import NoReturn

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call, run_worker

# Past the special tokens and the single bytes of a usual vocabulary.
FIRST_TOKEN_ID = 1000
MAX_OUTPUT_TOKENS = 8192
_TOKEN_IDS = tuple(range(FIRST_TOKEN_ID, FIRST_TOKEN_ID + MAX_OUTPUT_TOKENS))
_PLENTY = 1 << 24


class _Streams:
    """One call's. A step runs no Python for each, so that the cores are left to the server."""

    def __init__(self, prefill_steps: int) -> None:
        self.open: set[int] = set()
        self._steps, self._prefill_steps = 0, prefill_steps
        self._tokens: dict[int, Iterator[int]] = {}
        """Of those that have begun."""
        self._beginning: defaultdict[int, list[int]] = defaultdict(list)
        self._ending: defaultdict[int, list[int]] = defaultdict(list)
        """Both by the number of the step."""

    def obey(self, commands: pb.Commands) -> None:
        first_step = self._steps + self._prefill_steps
        for submit in commands.submits:
            self.open.add(submit.stream_id)
            self._beginning[first_step].append(submit.stream_id)
            self._ending[first_step + submit.sampling.max_tokens - 1].append(submit.stream_id)
        for stream_id in commands.aborts:
            self.open.discard(stream_id)
            self._tokens.pop(stream_id, None)

    def advance(self) -> pb.Step:
        step = pb.Step(batch_sequences=len(self.open), batch_tokens=len(self.open))
        for id in filter(self.open.__contains__, self._beginning.pop(self._steps, ())):
            self._tokens[id] = chain.from_iterable(repeat(_TOKEN_IDS))
        for id in filter(self.open.__contains__, self._ending.pop(self._steps, ())):
            self.open.remove(id)
            last = next(self._tokens.pop(id))
            step.deltas.add(stream_id=id, token_ids=[last], finish_reason=pb.FINISH_REASON_LENGTH)
        step.plain_stream_ids.extend(self._tokens)
        step.plain_token_ids.extend(map(next, self._tokens.values()))
        step.load.running = len(self.open)
        self._steps += 1
        return step


class SimulatedEngine:
    def __init__(self, step_s: float, prefill_steps: int = 0) -> None:
        self._step_s, self._prefill_steps = step_s, prefill_steps
        # None stands for a hang-up.
        self._inbox: SimpleQueue[tuple[Call, pb.Commands | None]] = SimpleQueue()
        self._streams: dict[Call, _Streams] = {}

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
            if streams.open:
                call.send(streams.advance())

    def _obey(self, call: Call, commands: pb.Commands | None) -> None:
        if commands is None:
            self._streams.pop(call, None)
        else:
            self._streams.setdefault(call, _Streams(self._prefill_steps)).obey(commands)


if __name__ == "__main__":
    run_worker(lambda *_: SimulatedEngine(float(sys.argv[1]), int(sys.argv[2])))
