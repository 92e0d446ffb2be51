"""Events arrive once and in order, however often their socket changes hands."""

import asyncio
import random
import socket
from collections import Counter

import httptools
import pytest
import uvloop

from headrace.api.exchange import Exchange
from headrace.api.http.connection import Connection
from headrace.api.outlet import Outlet
from headrace.api.stream_processes.pool import StreamProcesses

CHOICES, CLIENTS, RESPONSES = 3, 4, 2
LOANS_PER_RESPONSE = 10
# The largest is more than a socket takes at once, and more than a loan holds.
SIZES = (1, 1, 1, 100, 3000, 20_000, 70_000)


class CountedProcesses(StreamProcesses):
    def __init__(self, count):
        super().__init__(count)
        self.loans = Counter()

    def lend(self, transport):
        loan = super().lend(transport)
        self.loans[transport] += loan is not None
        return loan


class Writers:
    """An application whose choices write numbered lines until the socket has been lent often."""

    def __init__(self, processes, chance):
        self.written = []
        self._processes, self._chance = processes, chance

    def shortcut_for(self, request, port):
        return None

    async def __call__(self, scope, receive, send):
        exchange, transport = Exchange(scope, receive, send), scope["connection"].transport
        loans, lines = self._processes.loans, [[] for _ in range(CHOICES)]
        enough = loans[transport] + LOANS_PER_RESPONSE

        async def write(choice):
            while loans[transport] < enough:
                padding = b"." * self._chance.choice(SIZES)
                lines[choice].append(b"%d %d %b\n" % (choice, len(lines[choice]), padding))
                await outlet.write(lines[choice][-1])
                await asyncio.sleep(self._chance.choice((0, 0, 0.002)))

        await exchange.start(200, [])
        async with Outlet(exchange, self._processes) as outlet:
            await asyncio.gather(*map(write, range(CHOICES)))
        self.written.append(lines)
        await exchange.write(b"end\n", last=True)


class Bodies:
    def __init__(self):
        self.whole, self._parts = [], []
        self.feed = httptools.HttpResponseParser(self).feed_data

    def on_body(self, part):
        self._parts.append(part)

    def on_message_complete(self):
        self.whole.append(b"".join(self._parts))
        self._parts.clear()


async def converse(processes, chance):
    loop, writers, bodies = asyncio.get_running_loop(), Writers(processes, chance), Bodies()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        ours, _ = listener.accept()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    client.setblocking(False)
    transport, _ = await loop.connect_accepted_socket(
        lambda: Connection(writers, set(), lambda *_: None), ours
    )
    with client:
        await loop.sock_sendall(client, b"POST / HTTP/1.1\r\n\r\n" * RESPONSES)
        while len(bodies.whole) < RESPONSES:
            data = await loop.sock_recv(client, chance.choice((1000, 1 << 20)))
            assert data
            bodies.feed(data)
            await asyncio.sleep(chance.choice((0, 0, 0, 0.002)))
        # The end of the stream comes only when the stream process has closed its copy too.
        transport.close()
        assert await loop.sock_recv(client, 1) == b""
    for body, written in zip(bodies.whole, writers.written, strict=True):
        *lines, last = body.splitlines(keepends=True)
        assert sorted(lines, key=lambda line: line[0]) == [e for each in written for e in each]
        assert last == b"end\n"


@pytest.mark.parametrize("seed", range(2))
def test_fitful_readers_get_every_event_once_and_in_order(seed):
    async def scenario():
        processes, chance = CountedProcesses(2), random.Random(seed)
        async with asyncio.timeout(120), processes.running():
            await asyncio.gather(*(converse(processes, chance) for _ in range(CLIENTS)))

    uvloop.run(scenario())
