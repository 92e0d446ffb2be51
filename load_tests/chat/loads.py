"""The requests of one run, sent by `headrace.bench`."""

import time
from collections.abc import Iterable, Iterator, Sequence

from headrace.bench.http import HttpClient, Response
from headrace.bench.loops import closed_loop
from headrace.bench.openai import OpenAi
from headrace.bench.prompts import Prompts
from headrace.bench.run import Reply, Request, Session
from load_tests.chat.results import PROMPT_WORDS, BenchmarkError, Run

OUTPUT_TOKENS = 128
LEAST_REQUESTS = 4

CHATS = 2
TURNS = 4
TURN_OUTPUT_TOKENS = 32

READING_OUTPUT_TOKENS = 8
LONG_OUTPUT_TOKENS = 64


def questions(client: OpenAi, texts: Iterable[str], output_tokens: int) -> Iterator[Session]:
    return (client.conversation([text], output_tokens) for text in texts)


async def ask_all(client: OpenAi, texts: Iterable[str], streams: int, output_tokens: int) -> Run:
    await closed_loop(questions(client, texts, output_tokens), streams, run=(run := Run()))
    return run.checked(output_tokens)


async def post_all(
    http: HttpClient, path: str, bodies: Sequence[bytes], at_once: int
) -> list[Response]:
    """For a load whose answers are needed whole. They are in the order of the bodies."""
    responses = {}

    def session(place: int) -> Session:
        async def request() -> Reply:
            sent_at = time.perf_counter()
            responses[place] = await http.fetch(path, bodies[place])
            return Reply(sent_at, responses[place].ended_at - sent_at)

        return [request]

    await closed_loop(map(session, range(len(bodies))), at_once, run=(run := Run()))
    run.checked()
    return [responses[place] for place in range(len(bodies))]


async def warm_up(client: OpenAi, prompts: Prompts, streams: int) -> None:
    """A full prompt, then every stream at once on a few words, so that no first use is timed."""
    await ask_all(client, [prompts.text("warm-up", words=PROMPT_WORDS)], 1, 16)
    openings = [prompts.text("warm-up", stream, words=3) for stream in range(streams)]
    await ask_all(client, openings, streams, 8)


async def new_prompts(
    client: OpenAi,
    prompts: Prompts,
    streams: int,
    waves: int,
    run: int,
    least_requests: int = LEAST_REQUESTS,
) -> Run:
    requests = range(max(streams * waves, least_requests))
    texts = [prompts.text(streams, run, request, words=PROMPT_WORDS) for request in requests]
    return await ask_all(client, texts, streams, OUTPUT_TOKENS)


async def long_prompt(client: OpenAi, text: str) -> Run:
    return await ask_all(client, [text], 1, READING_OUTPUT_TOKENS)


async def long_contexts(client: OpenAi, texts: Sequence[str]) -> Run:
    """The server has read these before, so all decode together with no prefill among them."""
    run = await ask_all(client, texts, len(texts), LONG_OUTPUT_TOKENS)
    for reply in run.replies:
        if (cached := reply.cached_tokens or 0) < 0.8 * reply.prompt_tokens:
            raise BenchmarkError(f"only {cached} of {reply.prompt_tokens} tokens were still cached")
    return run


async def later_turns(client: OpenAi, prompts: Prompts, run: int) -> Run:
    """Chats take turns, one request at a time."""

    def texts(chat: int) -> list[str]:
        return [prompts.text("chat", run, chat, turn, words=PROMPT_WORDS) for turn in range(TURNS)]

    chats = [client.conversation(texts(chat), TURN_OUTPUT_TOKENS) for chat in range(CHATS)]
    return await take_turns([chats] * TURNS, 1, TURN_OUTPUT_TOKENS)


async def take_turns(
    orders: Sequence[Sequence[Iterator[Request]]], at_once: int, output_tokens: int
) -> Run:
    """`orders` has the chats for each turn. The first turn's replies are left out."""
    whole = Run()
    for turn, chats in enumerate(orders):
        await closed_loop(([next(chat)] for chat in chats), at_once, run=(run := Run()))
        run.checked(output_tokens)
        whole.wall_s += run.wall_s
        whole.replies += run.replies if turn else []
    return whole
