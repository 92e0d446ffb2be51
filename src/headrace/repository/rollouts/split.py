"""Which requests go to a canary. A conversation or a sequence stays where it began."""

import contextlib
import hashlib
import random
from collections import OrderedDict
from typing import NamedTuple

from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Chat, GenerateRequest
from headrace.core.inference import InferRequest
from headrace.repository.text_tensors.chat_json import read_chat
from headrace_backends.contract.datatypes import split_strings

Request = InferRequest | GenerateRequest

_REMEMBERED_THREADS = 1 << 16
# Of each end of a message. More would hold up the loop, and tell no more conversations apart.
_HASHED_CHARACTERS = 4096


class Thread(NamedTuple):
    """A request's place in a conversation or a sequence."""

    key: bytes
    begins: bool
    is_sequence: bool


class Split:
    def __init__(self, candidate: int, *, keeps_sequences: bool) -> None:
        self._salt = candidate.to_bytes(8, "big")
        self._keeps_sequences = keeps_sequences
        self._taken: OrderedDict[bytes, bool] = OrderedDict()

    def takes(self, thread: Thread | None, percent: float) -> bool:
        """What is remembered outlasts a change of `percent`, and the hash outlasts a restart."""
        if thread is None:
            return random.random() * 100 < percent
        taken = self._taken.pop(thread.key, None)
        if thread.is_sequence and self._keeps_sequences:
            # Clients use a few ids again and again. One that is not known began before the trial.
            taken = self.takes(None, percent) if thread.begins else bool(taken)
        elif thread.begins or taken is None:
            lot = hashlib.blake2b(thread.key, digest_size=4, salt=self._salt).digest()
            taken = int.from_bytes(lot, "big") / 2**32 * 100 < percent
        self._taken[thread.key] = taken
        if len(self._taken) > _REMEMBERED_THREADS:
            self._taken.popitem(last=False)
        return taken


def thread_of(request: Request | None) -> Thread | None:
    if request is None:
        return None
    tenant = request.caller.tenant
    if isinstance(request, GenerateRequest):
        chat = request.prompt
        return _conversation(chat, tenant, request.cache_salt) if isinstance(chat, Chat) else None
    if id := request.parameters.get("sequence_id"):
        return Thread(_key(tenant, id), request.parameters.get("sequence_start") is True, True)
    for tensor in request.inputs:
        if tensor.name == "messages" and tensor.datatype == "BYTES":
            with contextlib.suppress(InvalidRequestError, ValueError, IndexError):
                return _conversation(read_chat(split_strings(tensor.data)[0].decode()), tenant, "")
    return None


def names_an_adapter(request: Request | None) -> bool:
    if not isinstance(request, InferRequest):
        return request is not None and request.adapter is not None
    return "lora_name" in request.parameters or any(
        each.name == "sampling_parameters" and b'"lora_name"' in bytes(each.data)
        for each in request.inputs
    )


def _conversation(chat: Chat, tenant: str, salt: str) -> Thread:
    """Every turn repeats the user's first message. A system prompt may change between turns."""
    opening = next((each.content for each in chat.messages if each.role == "user"), "")
    ends = [
        (whole[:_HASHED_CHARACTERS], whole[-_HASHED_CHARACTERS:])
        for part in ((opening,) if isinstance(opening, str) else opening)
        for whole in [part if isinstance(part, str) else part.data]
    ]
    begins = all(each.role != "assistant" for each in chat.messages)
    return Thread(_key(tenant, salt, ends), begins, False)


def _key(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
