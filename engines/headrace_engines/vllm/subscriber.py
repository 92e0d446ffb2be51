"""Receives vLLM's cache events, which it publishes apart from its steps."""

from typing import NoReturn

import msgspec
import zmq
import zmq.asyncio

from ..contract.launch import StartError
from ..outside.streams import Streams
from .cache_events import EventTranslator

_CONNECT_TIMEOUT_MS = 60_000


class Subscriber:
    def __init__(self, endpoint: str, block_size: int, streams: Streams) -> None:
        """Returns once it is connected, since a publisher drops what nobody is listening for."""
        self._streams = streams
        self._translator = EventTranslator(streams.cache, block_size)
        self._socket = zmq.Context.instance().socket(zmq.SUB)
        self._socket.subscribe(b"")
        with self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as connections:
            self._socket.connect(endpoint)
            connected = connections.poll(_CONNECT_TIMEOUT_MS)
            self._socket.disable_monitor()
        if not connected:
            raise StartError("vLLM has started, but does not publish its cache events")

    async def listen(self) -> NoReturn:
        socket = zmq.asyncio.Socket.from_socket(self._socket)
        while True:
            _, number, payload = await socket.recv_multipart()
            _, events, *_ = msgspec.msgpack.decode(payload)
            self._translator.apply(int.from_bytes(number, "big"), events)
            self._streams.send_cache_events_if_idle()
