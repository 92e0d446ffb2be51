import asyncio
import subprocess
import threading
from functools import partial

from headrace.text.grammar.check import fault_in
from headrace.text.grammar.threads import SLOW_THREADS_PER_CLIENT, THREADS, on_grammar_thread


def large(word):
    return f'start: "{word}{"a" * 5000}"'


def test_one_clients_slow_grammars_hold_up_no_other_even_if_it_hangs_up(monkeypatch):
    arrivals, release, run, begun = threading.Semaphore(0), threading.Event(), subprocess.run, []

    def held_if_slow(command, input, **options):
        if b"slow" not in input:
            return run(command, input=input, **options)
        begun.append(input)
        arrivals.release()
        release.wait()
        return subprocess.CompletedProcess(command, 0, b"")

    def check(grammar, client):
        return asyncio.create_task(on_grammar_thread(partial(fault_in, grammar), client))

    async def scenario():
        first = [check(large(f"slow{n}"), "greedy") for n in range(THREADS)]
        for _ in range(SLOW_THREADS_PER_CLIENT):
            await asyncio.to_thread(arrivals.acquire)
        for task in first:
            task.cancel()
        more = [check(large(f"slower{n}"), "greedy") for n in range(THREADS)]
        try:
            assert await check('start: "short"', "greedy") == ""
            assert await check(large("other"), "another") == ""
            assert len(begun) == SLOW_THREADS_PER_CLIENT
        finally:
            release.set()
        assert await asyncio.gather(*more) == [""] * THREADS

    monkeypatch.setattr(subprocess, "run", held_if_slow)
    asyncio.run(scenario())
