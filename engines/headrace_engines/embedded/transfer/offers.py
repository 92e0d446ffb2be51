"""The prefill worker's side. A ticket lets its bearer read one prompt's blocks, for a while."""

import itertools
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

import grpc

from ...contract import CHANNEL_OPTIONS
from ...contract import engine_pb2 as pb
from ...contract.block_hash import root_hash
from ...contract.launch import WorkerSpec
from ...contract.peers import listen_to_peers
from ..blocks import BlockPool
from ..inbox import Inbox
from ..runner import BlockMover
from ..stream import Stream
from .wire import METHOD_NAME, SERVICE_NAME, TICKET_BYTES, Parameters, block_bytes

_T = TypeVar("_T")

_HASH_BYTES = len(root_hash())
TICKET_LIFE_S = 300
_MOST_TICKETS = 1024
_THREADS = 4
_MOST_FETCHES = 256
_LONGEST_REQUEST = 1 << 22
# The decode worker writes a piece between two steps, so a piece must not take long.
PIECE_BYTES = 8 << 20
# A read must wait for the prefill worker's step to end, which is long, so it takes many pieces.
_PIECES_PER_READ = 16


class _Offer(NamedTuple):
    hashes: list[bytes]
    expires_at: float


class Offers:
    def __init__(
        self,
        spec: WorkerSpec,
        description: pb.Description,
        inbox: Inbox,
        pool: BlockPool,
        mover: BlockMover,
    ) -> None:
        self._description = description
        self._inbox = inbox
        self._pool = pool
        self._mover = mover
        self._piece_blocks = max(1, PIECE_BYTES // block_bytes(description))
        # Only the engine's thread changes it.
        self._offers: dict[bytes, _Offer] = {}
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        methods = {METHOD_NAME: grpc.unary_stream_rpc_method_handler(self._serve)}
        limit = {"grpc.max_receive_message_length": _LONGEST_REQUEST}
        self._server = grpc.server(
            ThreadPoolExecutor(_THREADS, "offer"),
            [grpc.method_handlers_generic_handler(SERVICE_NAME, methods)],
            options=list((dict(CHANNEL_OPTIONS) | limit).items()),
            maximum_concurrent_rpcs=_MOST_FETCHES,
        )
        self._address = listen_to_peers(self._server, spec)
        self._server.start()

    def offer(self, stream: Stream) -> bytes:
        if len(self._offers) == _MOST_TICKETS:
            del self._offers[next(iter(self._offers))]
        sequence, size = stream.sequence, self._description.block_size
        hashes = list(sequence.hashes(0, sequence.skippable_blocks(size), size))
        ticket = secrets.token_bytes(TICKET_BYTES)
        self._offers[ticket] = _Offer(hashes, time.monotonic() + TICKET_LIFE_S)
        return Parameters(self._address, ticket.hex(), self._description.kv_format).to_bytes()

    def _serve(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        offer = self._offers.get(request[:TICKET_BYTES])
        if offer is None or offer.expires_at < time.monotonic():
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "the ticket is unknown or has expired")
        granted = _granted(request[TICKET_BYTES:], offer.hashes)
        for hashes in _batched(granted, self._piece_blocks * _PIECES_PER_READ):
            pieces, is_whole = self._inbox.ask(partial(self._read, hashes))
            yield from pieces
            if not is_whole:
                return

    def _read(self, hashes: list[bytes]) -> tuple[list[bytes], bool]:
        blocks = self._pool.cached_prefix(hashes)
        pieces = [self._mover.read_blocks(each) for each in _batched(blocks, self._piece_blocks)]
        return pieces, len(blocks) == len(hashes)


def _granted(asked: bytes, offered: list[bytes]) -> list[bytes]:
    """The hashes asked for, up to the first that the ticket does not cover."""
    covered = set(offered)
    hashes = (asked[at : at + _HASH_BYTES] for at in range(0, len(asked), _HASH_BYTES))
    return list(itertools.takewhile(covered.__contains__, itertools.islice(hashes, len(offered))))


def _batched(items: list[_T], size: int) -> list[list[_T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
