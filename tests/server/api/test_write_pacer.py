"""Streams are held back only after a long round of writes, and are always let go."""

import asyncio

from headrace.api.write_pacer import WritePacer


class Rounds:
    def __init__(self):
        self.cpu_s = 0.0
        self.pacer = WritePacer(lambda: self.cpu_s)

    async def write(self, cpu_s):
        await self.pacer.turn()
        self.cpu_s += cpu_s

    async def holds_back(self):
        """Whether a stream needs more than a few turns of the loop, which take no timer."""
        turn = self.pacer.turn()
        for _ in range(5):
            await asyncio.sleep(0)
        return not turn.done()


def test_short_rounds_hold_no_stream():
    async def scenario():
        rounds = Rounds()
        for _ in range(20):
            await rounds.write(cpu_s=0.004)
            assert not await rounds.holds_back()

    asyncio.run(scenario())


def test_a_long_round_holds_streams_until_its_rest_is_over():
    async def scenario():
        rounds = Rounds()
        await rounds.write(cpu_s=3600)
        return await rounds.holds_back()

    assert asyncio.run(scenario())


def test_a_hang_up_strands_nobody_and_a_short_round_ends_the_pacing():
    async def scenario():
        rounds = Rounds()
        await rounds.write(cpu_s=0.01)
        rounds.pacer.turn().cancel()
        await rounds.write(cpu_s=0)
        return await rounds.holds_back()

    assert not asyncio.run(scenario())
