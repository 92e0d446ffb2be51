"""A model so small that its arithmetic hides nothing, the server on it, and requests to it."""

import contextlib
import random
from collections.abc import AsyncIterator
from pathlib import Path

from headrace.bench.openai import Message
from load_tests.chat.loads import ask_all
from load_tests.chat.process import ServerProcess
from load_tests.random_llama import WORDS, save_random_llama
from load_tests.repository import serving

WIDTH = 16
CONTEXT_TOKENS = 32_768
# A cache takes only the pages that are filled. A second thread's waiting would count as CPU time.
OPTIONS = {"kv_cache_memory_bytes": 128 << 20, "num_threads": 1}
_TURN_WORDS = 50

_chance = random.Random(0)


def checkpoint_in(folder: Path) -> Path:
    save_random_llama(folder / "tiny", WIDTH, layers=1, context=CONTEXT_TOKENS)
    return folder / "tiny"


def multiply_adds(prompt_tokens: int) -> int:
    """Seven matrices for each token, and a key and a value for each pair of tokens."""
    return 7 * WIDTH**2 * prompt_tokens + WIDTH * prompt_tokens * (prompt_tokens + 1)


@contextlib.asynccontextmanager
async def served(checkpoint: Path, *flags: object) -> AsyncIterator[ServerProcess]:
    """It has answered a few short requests, so that no first use is measured."""
    options = (f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items())
    async with serving(["-m", "headrace", "serve", checkpoint, *options, *flags]) as server:
        await ask_all(await server.openai(), (new_text(20) for _ in range(8)), 4, 2)
        yield server


def new_text(words: int) -> str:
    """A word is a token."""
    return " ".join(_chance.choices(WORDS, k=words))


def new_chat(words: int) -> list[Message]:
    """A longer one has more turns."""
    turns = max(1, words // _TURN_WORDS)
    roles = ["user", "assistant"] * turns
    return [{"role": role, "content": new_text(words // turns)} for role in roles[-turns - 1 : -1]]
