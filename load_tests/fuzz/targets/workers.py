"""What workers send to the server. At worst a worker is dropped, and nothing else is harmed."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from headrace.batching.call import Instance
from headrace.batching.policy import BatchPolicy
from headrace.batching.scheduler import BatchScheduler
from headrace.core.inference import InferRequest, Outcome, Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace.telemetry.inference import InferStats
from headrace.workers.join.handshake import _greeting, greet_server
from headrace.workers.join.member import Member
from headrace.workers.join.messages import Condition, Identity, Kind, Offer
from headrace.workers.join.port import JoinPort
from headrace.workers.join.settings import JoinSettings
from headrace_backends.contract.channel import Channel, ChannelError, create_memory
from headrace_engines.contract.engine_pb2 import Description, Step, StreamDelta
from load_tests.fuzz.targets import GAP, Target, cut
from load_tests.fuzz.targets.loop import Wire, on_a_loop, until

_PAYLOAD = bytes(16)
_REQUESTS = 3
_SECRET = "a secret for the fuzzer"


def tensor_channel(folder: Path) -> Target:
    """An input is some messages, each of which is put in a frame, and then any bytes."""
    memory = create_memory()
    worker = Channel(memory, is_server=False)
    spec = TensorSpec("x", "FP32", (-1,), model_shape=(-1, 1))
    signature = Signature([spec], [spec], 0, decoupled=True)
    request = InferRequest([Tensor("x", "FP32", (4,), _PAYLOAD)])

    def frames_in(pieces: Iterable[bytes]) -> tuple[list[tuple[bytes, bytes]], bool]:
        channel, frames = Channel(memory, is_server=True), []
        channel.pack(b"", [bytes(1 << 15)])  # so that there is memory to hand back
        try:
            for piece in pieces:
                for message, payload in channel.unpack(piece):
                    frames.append((message, bytes(payload[: len(_PAYLOAD)])))
        except ChannelError:
            return frames, False
        return frames, True

    async def check(data: bytes) -> bool:
        *messages, rest = data.split(GAP)
        stream = b"".join([*(worker.pack(each, [_PAYLOAD]) for each in messages), rest])
        frames, is_sound = frames_in([stream])
        sent = [(each, _PAYLOAD) for each in messages if each]
        assert frames[: len(sent)] == sent
        assert frames_in(cut(stream))[0] == frames, "the cuts change the frames"

        ends: list[bool] = []

        def receive(outcome: Outcome, last: bool) -> None:
            ends.append(last)

        scheduler = BatchScheduler(signature, BatchPolicy(), InferStats(), is_alone=True)
        silent: Any = SimpleNamespace(send=lambda *_: None)
        scheduler.attach(instance := Instance(silent))
        for _ in range(_REQUESTS):
            scheduler.submit(request, receive)
        await until(lambda: instance.batches)
        try:
            for text, payload in frames:
                if (message := msgspec.json.decode(text, type=list))[0] == "again":
                    scheduler.run_alone(instance, message[1])
                else:
                    scheduler.on_results(instance, message, memoryview(payload))
        except Exception:  # as in TensorWorker, which then drops the worker
            is_sound = False
        scheduler.lose(instance, "It is lost.")
        scheduler.refuse("There is no other.")
        assert sum(ends) == _REQUESTS, "a request did not end exactly once"
        return is_sound and bool(frames)

    tensor, timing = [["x", "FP32", [4, 1], 16]], [1, 2, 3, 4]
    messages = [
        json.dumps(each).encode()
        for each in (
            ["results", [[0, tensor, {"a": 1}, None, False]], None],
            ["results", [[0, None, None, None, True]], timing],
            ["again", 1],
            [
                "results",
                [[2, None, None, ["invalid", "No."], True], [1, tensor, None, None, True]],
                timing,
            ],
        )
    ]
    lender = Channel(memory, is_server=False)
    lender.owed = 1
    frames = [
        lender.pack(messages[0], [bytes(1 << 15)]),
        lender.pack(b""),
        lender.pack(messages[1]),
    ]
    seeds = [GAP.join([*messages, b""]), b"".join(frames), *(each + GAP for each in messages)]
    modules = ["headrace_backends.contract.channel", "headrace.batching.call"]
    return Target(on_a_loop(check), seeds, [*modules, "headrace.batching.scheduler"])


class _Seating:
    """Takes any worker that has described its engine."""

    model = "m"

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.closers: list[Callable[[], None]] = []

    def consider(self, member: Member) -> str | None:
        if member.condition.description is None:
            return "it is not ready"
        self.closers.append(member.carry(member.new_connection(), self.steps.append))
        return None

    def lose(self, member: Member) -> None:
        while self.closers:
            self.closers.pop()()


def join_link(folder: Path) -> Target:
    """An input is some frames, each a kind, a call and a payload, which are signed, and then any
    bytes. With no frames, those are the greeting too. With no offer, a good one goes first."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = JoinPort(listener, JoinSettings(_SECRET))
    port.note_loaded(True)

    async def check(data: bytes) -> bool:
        *frames, rest = data.split(GAP)
        to_server, to_worker = asyncio.StreamReader(), asyncio.StreamReader()
        ours, theirs = _writer(to_server), _writer(to_worker)
        with port.seating(seating := _Seating()), contextlib.closing(ours):
            attending = asyncio.create_task(port._attend(to_server, theirs))
            if frames:
                link = await greet_server(to_worker, ours, _SECRET, None, "")
                is_offer = frames[0].startswith(bytes([Kind.OFFER]))
                for frame in frames if is_offer else [*opening, *frames]:
                    kind, call = frame[:2].ljust(2, b"\0")
                    link.send(kind, call, frame[2:])
            ours.write(rest)
            ours.close()
            await until(attending.done)
        attending.result()
        assert theirs.is_closing()
        assert not seating.closers, "a lost worker keeps its seat"
        return bool(seating.steps)

    def frame(kind: Kind, message: msgspec.Struct) -> bytes:
        return bytes([kind, 0]) + msgspec.msgpack.encode(message)

    offer = Offer("w", "m", Identity("c", "t", None, "r"), "embedded", "both", (0,), ("g",), False)
    ready = Condition(1, Description(engine="e", vocab_size=9).SerializeToString())
    step = Step(deltas=[StreamDelta(stream_id=1, token_ids=[1, 2])]).SerializeToString()
    opening = [frame(Kind.OFFER, offer), frame(Kind.CONDITION, ready)]
    later = [bytes([Kind.STEP, 1]) + step, frame(Kind.CONDITION, Condition(state="leaving"))]
    seeds = [GAP.join([*each, b""]) for each in (opening, opening[1:], later, later[:1] * 3)]
    names = ("link", "handshake", "member", "port")
    modules = [f"headrace.workers.join.{name}" for name in names]
    return Target(on_a_loop(check), [*seeds, _greeting(None) + bytes(25)], modules)


def _writer(other_end: asyncio.StreamReader) -> asyncio.StreamWriter:
    wire = Wire(other_end.feed_data, other_end.feed_eof)
    return asyncio.StreamWriter(wire, asyncio.Protocol(), None, asyncio.get_running_loop())
