"""Streams that are stepped through an engine in this process."""

import random

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call
from headrace_engines.embedded.engine import EmbeddedEngine


class Load(Call):
    """Entering submits the streams, and steps until each has a token. Leaving aborts them."""

    def __init__(
        self, engine: EmbeddedEngine, streams: int, prompt_tokens: int, **sampling: float
    ) -> None:
        super().__init__()
        self._engine = engine
        self.tokens = 0
        description = engine.describe()
        rules = {"top_p": 1, "repetition_penalty": 1, "max_tokens": description.max_model_len}
        self._submits = [
            pb.Submit(
                stream_id=index,
                prompt_token_ids=random.choices(range(description.vocab_size), k=prompt_tokens),
                sampling=pb.Sampling(**rules | sampling, seed=index),
            )
            for index in range(streams)
        ]

    def send(self, step: pb.Step) -> None:
        # As a worker does, though on another thread.
        step.SerializeToString()
        self.tokens += len(step.deltas)
        self._last = step

    def __enter__(self) -> "Load":
        self._engine.receive(self, pb.Commands(submits=self._submits))
        self._engine.step()
        while len(self._last.deltas) < len(self._submits):
            self.run(1)
        return self

    def run(self, steps: int) -> None:
        for _ in range(steps):
            if self._last.load.running + self._last.load.waiting < len(self._submits):
                errors = {delta.error for delta in self._last.deltas} - {""}
                raise RuntimeError(f"a stream ended too soon: {errors or 'its context is full'}")
            self._engine.step()

    def __exit__(self, *_: object) -> None:
        self._engine.receive(self, pb.Commands(aborts=range(len(self._submits))))
        self._engine.step()
        self._engine.hang_up(self)
