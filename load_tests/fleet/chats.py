"""Long chats, whose caches fit two workers together and neither alone."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headrace.bench.openai import OpenAi
from headrace.bench.prompts import Prompts
from headrace.bench.run import Request
from load_tests.chat.loads import take_turns
from load_tests.chat.results import Run

TURNS = 4
AT_ONCE = 2
LATER_WORDS = 20
OUTPUT_TOKENS = 8

# A chat's share of the fleet's cache, beyond its opening words: the template, the later turns, and
# a little to spare. With twelve chats of 900 words, each of two workers holds 7,000 tokens.
_MORE_TOKENS = 267


@dataclass(frozen=True)
class Chats:
    count: int
    opening_words: int

    @property
    def tokens_each(self) -> int:
        return self.opening_words + _MORE_TOKENS

    def order(self, turn: int, run: int) -> list[int]:
        """In a fixed order, an even number of chats would stay in place under round-robin."""
        order = list(range(self.count))
        if turn:
            random.Random(f"{run} {turn}").shuffle(order)
        return order

    async def play(self, clients: Sequence[OpenAi], prompts: Prompts, label: str, run: int) -> Run:
        """Chat n talks to client n, counted round. The result has only the later turns.

        The order depends on `run` alone. The words depend on `label` too, so that what an earlier
        play has left in a cache is of no use.
        """

        def conversation(chat: int) -> Iterator[Request]:
            sizes = [self.opening_words, *[LATER_WORDS] * (TURNS - 1)]
            texts = [prompts.text(label, run, chat, n, words=size) for n, size in enumerate(sizes)]
            return clients[chat % len(clients)].conversation(texts, OUTPUT_TOKENS)

        chats = list(map(conversation, range(self.count)))
        orders = [[chats[chat] for chat in self.order(turn, run)] for turn in range(TURNS)]
        return await take_turns(orders, AT_ONCE, OUTPUT_TOKENS)
