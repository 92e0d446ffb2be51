"""The decode worker's side. Other threads wait on the network, and the engine's only copies."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from ...contract import engine_pb2 as pb
from ...contract.launch import WorkerSpec
from ...contract.peers import dial_peer
from ..blocks import BlockPool
from ..inbox import Inbox
from ..runner import BlockMover
from ..stream import Proceed, Stream
from .wire import METHOD_NAME, SERVICE_NAME, Parameters, block_bytes

TIME_LIMIT_S = 30
"""For a stream's fetch, its wait for a thread included."""

_THREADS = 4

log = logging.getLogger(__name__)


class Fetching:
    def __init__(
        self,
        spec: WorkerSpec,
        description: pb.Description,
        inbox: Inbox,
        pool: BlockPool,
        mover: BlockMover,
    ) -> None:
        self._spec = spec
        self._kv_format = description.kv_format
        self._block_size = description.block_size
        self._block_bytes = block_bytes(description)
        self._inbox = inbox
        self._pool = pool
        self._mover = mover
        self._threads = ThreadPoolExecutor(_THREADS, "fetch")

    def enter(self, stream: Stream, proceed: Proceed) -> None:
        if stream.submit.kv_transfer_parameters:
            sequence, size = stream.sequence, self._block_size
            hashes = list(sequence.hashes(0, sequence.skippable_blocks(size), size))
            if (cached := len(self._pool.cached_prefix(hashes))) < len(hashes):
                fetch = partial(self._attempt, stream, hashes, cached, time.monotonic())
                self._inbox.delegate(self._threads, fetch, proceed)
                return
        proceed(None)

    def leave(self, stream: Stream) -> None:
        """A fetch ends at its next piece."""

    def _attempt(self, stream: Stream, hashes: list[bytes], begin: int, asked_at: float) -> None:
        try:
            if stream.is_open:
                self._fetch(stream, hashes, begin, asked_at + TIME_LIMIT_S)
        except grpc.RpcError as error:
            log.warning("a KV transfer failed, so the prompt is computed here: %s", error.details())
        except (ValueError, OSError) as error:
            log.warning("a KV transfer failed, so the prompt is computed here: %s", error)

    def _fetch(self, stream: Stream, hashes: list[bytes], begin: int, deadline: float) -> None:
        parameters = Parameters.from_bytes(stream.submit.kv_transfer_parameters)
        if parameters.kv_format != self._kv_format:
            raise ValueError(f"its blocks are {parameters.kv_format}, not {self._kv_format}")
        request = bytes.fromhex(parameters.ticket) + b"".join(hashes[begin:])
        with dial_peer(parameters.address, self._spec) as channel:
            fetch: grpc.UnaryStreamMultiCallable[bytes, bytes]
            fetch = channel.unary_stream(f"/{SERVICE_NAME}/{METHOD_NAME}")
            end = begin
            for piece in fetch(request, timeout=deadline - time.monotonic()):
                count, rest = divmod(len(piece), self._block_bytes)
                if rest or not 0 < count <= len(hashes) - end:
                    raise ValueError("a piece has the wrong size")
                store = partial(self._store, hashes[:end], hashes[end : end + count], piece)
                if not stream.is_open or not self._inbox.ask(store):
                    return
                end += count
                stream.transferred = range(begin * self._block_size, end * self._block_size)

    def _store(self, before: list[bytes], hashes: list[bytes], piece: bytes) -> bool:
        """False if there is no room, or the blocks before these have been evicted meanwhile."""
        pool = self._pool
        prefix = pool.cached_prefix(before)
        if len(prefix) < len(before) or len(hashes) + pool.count_idle(prefix) > pool.available:
            return False
        # Held, so that it is not evicted for its own continuation, and is then the last used.
        pool.hold(prefix)
        blocks = [pool.allocate() for _ in hashes]
        self._mover.write_blocks(blocks, piece)
        for block, block_hash in zip(blocks, hashes, strict=True):
            pool.publish(block, block_hash)
        pool.release(prefix + blocks)
        return True
