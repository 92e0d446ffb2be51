import asyncio
import subprocess
import sys
from subprocess import PIPE

from load_tests.scaling.__main__ import DIMENSIONS, growths_of
from load_tests.scaling.growth import Growth, render
from load_tests.scaling.meter import Meter, spend


def test_a_unit_that_costs_more_at_ten_times_the_size_is_a_miss():
    level, steep = (Growth("words", 100, "µs", [2, 3, 4], [each]) for each in (3.3, 6))
    assert render([level, steep]).splitlines()[2:] == [
        "| words, 100 to 1,000 | µs | 3 ±33% | 3.3 | 1.10 | met |",
        "| words, 100 to 1,000 | µs | 3 ±33% | 6 | 2.00 | **missed** |",
    ]


# In a process of its own: this one may hold freed memory, which it would use again.
HOLDER = """
import sys, time
print(flush=True)
for line in sys.stdin:
    held, until_s = b"x" * (int(line) << 20), time.process_time() + 0.02
    while time.process_time() < until_s:
        pass
    print(flush=True)
"""


def test_the_meter_sees_cpu_time_and_memory_that_is_given_back():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=PIPE, stdout=PIPE) as holder:

        async def load():
            for megabytes in (b"64\n", b"0\n"):
                holder.stdin.write(megabytes)
                holder.stdin.flush()
                holder.stdout.readline()
                await asyncio.sleep(0.03)  # The meter's next sample is due before this ends.

        holder.stdout.readline()
        meter = Meter([holder.pid])
        idle = meter.held_bytes()
        [spent] = asyncio.run(spend(load, meter, rounds=2))
        assert meter.held_bytes() - idle < 16 << 20
    assert spent.rise_bytes > 48 << 20
    assert [each >= 0.04 for each in spent.cpu_s] == [True, True]


def test_a_queue_is_filled_and_drained_on_real_servers_at_both_sizes():
    cpu, memory = asyncio.run(growths_of(DIMENSIONS["queue"]._replace(usual_size=2)))
    assert min(*cpu.usual, *cpu.tenfold, *memory.usual, *memory.tenfold) > 0
