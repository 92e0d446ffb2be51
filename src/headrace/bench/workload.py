"""What the requests hold."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from headrace.bench.inputs import Example
from headrace.bench.openai import OpenAi
from headrace.bench.prompts import Prompts
from headrace.bench.run import Request, Session
from headrace.bench.trace import BLOCK_TOKENS, Recorded
from headrace.core.signature import Shape

Api = Literal["chat", "completions", "embeddings", "v2"]

DEFAULT_TOKENS = 128
_PROMPTS = Prompts()


@dataclass(frozen=True)
class Workload:
    input_tokens: int | None = None
    output_tokens: int | None = None
    """With a trace, these two are the most that a request may have."""

    turns: int = 1
    trace: Sequence[Recorded] = ()
    fields: Mapping[str, object] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    examples: Sequence[Example] = ()

    def text_sessions(self, client: OpenAi, api: Api, seed: object) -> Iterator[Session]:
        """Sessions of different seeds share no prefix."""
        if self.trace:
            for number, each in enumerate(self.trace):
                output_tokens = min(each.output_length, self.output_tokens or each.output_length)
                prompt = self._recorded_prompt(each, seed, number)
                yield [text_request(client, api, prompt, max(1, output_tokens))]
            return
        words, tokens = self.input_tokens or DEFAULT_TOKENS, self.output_tokens or DEFAULT_TOKENS
        for number in itertools.count():
            prompts = [_PROMPTS.text(seed, number, turn, words=words) for turn in range(self.turns)]
            if self.turns > 1:
                yield client.conversation(prompts, tokens)
            else:
                yield [text_request(client, api, prompts[0], tokens)]

    def describe_text(self, api: Api) -> str:
        if self.trace:
            return f"{len(self.trace):,} recorded requests"
        parts = [f"{self.input_tokens or DEFAULT_TOKENS:,} words in"]
        parts += [f"{self.output_tokens or DEFAULT_TOKENS:,} tokens out"] * (api != "embeddings")
        return ", ".join(parts + [f"{self.turns} turns"] * (self.turns > 1))

    def _recorded_prompt(self, recorded: Recorded, seed: object, number: int) -> str:
        words = min(recorded.input_length, self.input_tokens or recorded.input_length)
        starts = range(0, words, BLOCK_TOKENS)
        blocks = recorded.hash_ids or [(number, start) for start in starts]
        return " ".join(
            _PROMPTS.text(seed, block, words=min(BLOCK_TOKENS, words - start))
            for block, start in zip(blocks, starts, strict=False)
        )


def text_request(client: OpenAi, api: Api, prompt: str, output_tokens: int) -> Request:
    if api == "chat":
        return client.chat([{"role": "user", "content": prompt}], output_tokens)
    if api == "completions":
        return client.completion(prompt, output_tokens)
    return client.embedding(prompt)
