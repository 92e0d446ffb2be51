import asyncio
import os
import time

from load_tests.scaling.__main__ import DIMENSIONS, growths_of
from load_tests.scaling.growth import Growth, render
from load_tests.scaling.meter import Meter, spend


def test_a_unit_that_costs_more_at_ten_times_the_size_is_a_miss():
    level, steep = (Growth("words", 100, "µs", [2, 3, 4], [each]) for each in (3.3, 6))
    assert render([level, steep]).splitlines()[2:] == [
        "| words, 100 to 1,000 | µs | 3 ±33% | 3.3 | 1.10 | met |",
        "| words, 100 to 1,000 | µs | 3 ±33% | 6 | 2.00 | **missed** |",
    ]


def test_the_meter_sees_cpu_time_and_memory_that_is_given_back():
    async def load():
        held, until_s = b"x" * (64 << 20), time.process_time() + 0.02
        await asyncio.sleep(0.05)
        while time.process_time() < until_s:
            held.count(b"y", 0, 100)

    [spent] = asyncio.run(spend(load, Meter([os.getpid()]), rounds=2))
    assert spent.rise_bytes > 48 << 20
    assert [each >= 0.02 for each in spent.cpu_s] == [True, True]


def test_a_queue_is_filled_and_drained_on_real_servers_at_both_sizes():
    cpu, memory = asyncio.run(growths_of(DIMENSIONS["queue"]._replace(usual_size=2)))
    assert min(*cpu.usual, *cpu.tenfold, *memory.usual, *memory.tenfold) > 0
