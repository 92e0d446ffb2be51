"""The soak's clients. Each visit is a request or a few, whose endings go into the ledger."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from random import Random
from typing import Any, get_args

import grpc
import msgspec
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2, service_pb2_grpc

from load_tests.random_llama import WORDS
from load_tests.soak.answers import chat_text, raise_refusal
from load_tests.soak.ledger import BrokenPromiseError, Entry, Ledger, RefusedError
from load_tests.soak.models import CHAIN, CHAT, DOUBLE, SEQUENCE_IDLE_S, TALLY, twin
from load_tests.soak.server import PATIENCE_S, Server
from load_tests.soak.wire import HungUpError, Manner, RudeClient, Stage

QUESTIONS = 24
_JSON_LENGTH = "inference-header-content-length"

Numbers = NDArray[np.int32]


class Traffic:
    def __init__(self, server: Server, ledger: Ledger, channel: grpc.aio.Channel) -> None:
        self.http = RudeClient(server.port)
        self._ledger = ledger
        self._grpc = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        self._ids = itertools.count(1)
        self._texts: dict[int, str] = {}
        """Each question's first answer, which was given with nothing else going on."""

    async def learn_answers(self, key: str) -> None:
        for question in range(QUESTIONS):
            await self._ask(key, CHAT, question, Manner(), is_streamed=False)
        if len(set(self._texts.values())) < QUESTIONS:
            self._ledger.faults["the questions do not each have an answer of their own"] += 1

    async def visit(self, key: str, chance: Random) -> None:
        kinds = {self._chat: 2, self._tensors: 10, self._sequence: 1, self._grpc_stream: 1}
        manner = Manner(
            chance.choice(get_args(Stage)) if chance.random() < 0.25 else None,
            chance.random(),
            resets=chance.random() < 0.5,
            is_slow=chance.random() < 0.05,
        )
        await chance.choices(list(kinds), list(kinds.values()))[0](key, chance, manner)

    async def crowd(self, key: str, chance: Random) -> None:
        """Enough at once to fill the queues, the batches and the KV cache. Each crowd brings the
        same bytes, so that buffers reach their full size during the warm-up."""
        async with asyncio.TaskGroup() as group:
            for _ in range(16):
                group.create_task(self._chat(key, Random(chance.random()), Manner()))
            for _ in range(6):
                slow = Manner(is_slow=True)
                group.create_task(self._grpc_stream(key, Random(chance.random()), slow))

    async def _chat(self, key: str, chance: Random, manner: Manner) -> None:
        # A client cannot know whether such a request was counted, and the count is to be exact.
        model = twin(CHAT) if manner.hangs_up == "waiting" or chance.random() < 0.2 else CHAT
        # A new salt finds nothing cached, and evicts what others have left.
        more = {"cache_salt": str(chance.random())} if chance.random() < 0.5 else {}
        more |= {"logprobs": True, "top_logprobs": 20} if manner.is_slow else {}
        question, is_streamed = chance.randrange(QUESTIONS), chance.random() < 0.7
        await self._ask(key, model, question, manner, is_streamed=is_streamed, **more)

    async def _ask(
        self, key: str, model: str, question: int, manner: Manner, is_streamed: bool, **more: object
    ) -> None:
        words = Random(question).choices(WORDS, k=5 + question**2 // 2)
        tokens = 8 + question * 73 % 200
        body = more | {
            "model": model,
            "messages": [{"role": "user", "content": " ".join(words)}],
            "max_tokens": tokens,
            "ignore_eos": True,
            "temperature": question % 2,
            "seed": question,
        }
        body |= {"stream": True, "stream_options": {"include_usage": True}} if is_streamed else {}
        kind = "chat, streamed" if is_streamed else "chat, whole"
        async with self._entered(Entry(kind, model, time.monotonic())) as entry:
            response = await self.http.post(
                entry, "/v1/chat/completions", _shown(key), msgspec.json.encode(body), manner
            )
            text = chat_text(response, tokens, is_streamed=is_streamed)
            if text != self._texts.setdefault(question, text):
                raise BrokenPromiseError("its text is unlike the undisturbed answer")

    async def _tensors(self, key: str, chance: Random, manner: Manner) -> None:
        over_grpc = chance.random() < 0.5
        is_unsure = manner.hangs_up == "waiting" or (manner.hangs_up and over_grpc)
        model = chance.choice([twin(DOUBLE), CHAIN] + [DOUBLE] * (0 if is_unsure else 3))
        given = _numbers(chance, is_large=manner.is_slow or chance.random() < 0.05)
        kind = f"{'ensemble' if model == CHAIN else 'batched'}, {'gRPC' if over_grpc else 'HTTP'}"
        entry = Entry(kind, model, time.monotonic())
        if chance.random() < 0.02:
            given[0, 0], entry.due_error = -1, "a number is negative"
        async with self._entered(entry):
            infer = self._over_grpc if over_grpc else self._over_http
            _compare(
                await infer(entry, key, given, {}, manner), given * (4 if model == CHAIN else 2)
            )

    async def _sequence(self, key: str, chance: Random, manner: Manner) -> None:
        model, id = chance.choice([TALLY, twin(TALLY)]), next(self._ids)
        turns = [
            np.array([[chance.randrange(1000)]], np.int32) for _ in range(chance.randint(1, 6))
        ]
        rude_turn = chance.randrange(len(turns))
        began_at = last_sent_at = time.monotonic()
        for n, given in enumerate(turns):
            wire, infer = chance.choice([("gRPC", self._over_grpc), ("HTTP", self._over_http)])
            place = {
                "sequence_id": id,
                "sequence_start": not n,
                "sequence_end": n == len(turns) - 1,
            }
            sent_at, goes_on = time.monotonic(), False
            async with self._entered(Entry(f"sequence, {wire}", model, began_at)) as entry:
                try:
                    tally = await infer(
                        entry, key, given, place, manner if n == rude_turn else Manner()
                    )
                finally:
                    if time.monotonic() - last_sent_at > SEQUENCE_IDLE_S:
                        entry.excuse = "is not open"
                _compare(tally, sum(turns[: n + 1]))
                last_sent_at, goes_on = sent_at, True
            if not goes_on:
                return

    async def _grpc_stream(self, key: str, chance: Random, manner: Manner) -> None:
        """All requests go first. Their responses must come in that order, and then no more."""
        model = twin(DOUBLE) if manner.hangs_up else DOUBLE
        count = 8 if manner.is_slow else chance.randint(1, 8)
        inputs = [_numbers(chance, is_large=manner.is_slow) for _ in range(count)]
        requests = [_message(model, each, {}) for each in inputs]
        call = self._grpc.ModelStreamInfer(iter(requests), metadata=tuple(_shown(key).items()))
        began_at = time.monotonic()
        for n, given in enumerate(inputs):
            entry = Entry("batched, gRPC stream", model, began_at, reach="perhaps")
            async with self._entered(entry):
                if manner.hangs_up and n >= int(manner.how_far * len(inputs)):
                    call.cancel()
                    raise HungUpError
                await asyncio.sleep(0.3 * manner.is_slow)
                response, entry.reach = await call.read(), "yes"
                if n == len(inputs) - 1 and await call.read() is not grpc.aio.EOF:
                    raise BrokenPromiseError("a response came after the last")
                if response.error_message:
                    raise RefusedError(response.error_message)
                _compare(response.infer_response.raw_output_contents[0], 2 * given)

    async def _over_http(
        self, entry: Entry, key: str, given: Numbers, parameters: dict[str, Any], manner: Manner
    ) -> bytes:
        tensor: dict[str, object] = {"name": "IN", "datatype": "INT32", "shape": given.shape}
        is_binary = given.size > 16
        if is_binary:
            tensor["parameters"] = {"binary_data_size": given.nbytes}
        else:
            tensor["data"] = given.tolist()
        parameters = parameters | {"binary_data_output": is_binary}
        head = msgspec.json.encode({"inputs": [tensor], "parameters": parameters})
        response = await self.http.post(
            entry,
            f"/v2/models/{entry.model}/infer",
            _shown(key) | {_JSON_LENGTH: len(head)},
            head + given.tobytes() * is_binary,
            manner,
        )
        raise_refusal(response)
        if is_binary:
            return bytes(response.body[int(response.headers[_JSON_LENGTH.encode()]) :])
        return np.array(msgspec.json.decode(response.body)["outputs"][0]["data"], "i4").tobytes()

    async def _over_grpc(
        self, entry: Entry, key: str, given: Numbers, parameters: dict[str, Any], manner: Manner
    ) -> bytes:
        """It hangs up by a deadline, or by cancelling."""
        call = self._grpc.ModelInfer(
            _message(entry.model, given, parameters),
            metadata=tuple(_shown(key).items()),
            timeout=manner.wait_s if manner.hangs_up and not manner.resets else None,
        )
        entry.reach = "perhaps"
        if manner.hangs_up:
            await asyncio.sleep(manner.wait_s * (1 if manner.resets else 2))
            call.cancel()
            raise HungUpError
        entry.reach = "yes"
        return (await call).raw_output_contents[0]

    @contextlib.asynccontextmanager
    async def _entered(self, entry: Entry) -> AsyncIterator[Entry]:
        ledger = self._ledger
        ledger.open.add(entry)
        try:
            async with asyncio.timeout(PATIENCE_S):
                yield entry
        except HungUpError:
            ledger.end(entry, "hung up")
        except RefusedError as error:
            ledger.refused(entry, str(error))
        except grpc.aio.AioRpcError as error:
            ledger.refused(entry, error.details())
        except TimeoutError:
            ledger.end(entry, "broken", f"it had not ended after {PATIENCE_S} s")
        except Exception as error:
            ledger.end(entry, "broken", repr(error))
        else:
            ledger.end(entry, "correct")


def _shown(key: str) -> dict[str, object]:
    return {"authorization": f"Bearer {key}"}


def _numbers(chance: Random, *, is_large: bool) -> Numbers:
    """No two requests' are alike. Large ones go through shared memory."""
    shape = (1, 50_000) if is_large else (chance.randint(1, 3), chance.choice([4, 4, 4, 100]))
    return np.random.default_rng(chance.getrandbits(64)).integers(0, 1 << 28, shape, np.int32)


def _message(model: str, given: Numbers, parameters: dict[str, Any]) -> Any:
    return service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "IN", "datatype": "INT32", "shape": given.shape}],
        raw_input_contents=[given.tobytes()],
        parameters={
            name: {"bool_param" if isinstance(each, bool) else "int64_param": each}
            for name, each in parameters.items()
        },
    )


def _compare(got: bytes, wanted: Numbers) -> None:
    if got != wanted.tobytes():
        raise BrokenPromiseError("its numbers are wrong")
