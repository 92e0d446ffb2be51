"""A worker's calls to the server's other models."""

from __future__ import annotations

import _thread
import contextvars
import itertools
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from . import arrays
from .contract import MAX_UNREAD_BYTES, UNREAD
from .contract.channel import Buffer, ChannelError
from .interface import Array, ModelError, Response
from .link import Link
from .request import WorkerRequest

# What a response costs beside its tensors, roughly.
_RESPONSE_BYTES = 1024


class _Inbox(deque["tuple[Response | None, bool, int]"]):
    """Responses, whether each is the last, and its size."""

    # Two counts, as different threads may write them.
    bytes_in = bytes_out = 0


_numbers = itertools.count()
_inboxes: dict[int, _Inbox] = {}
_last_read: contextvars.ContextVar[weakref.ref[Call]] = contextvars.ContextVar("last_read")


class Call:
    """It is cancelled when it is let go of, or when those that it was made for are."""

    def __init__(
        self,
        kind: str,
        arguments: Sequence[Any],
        inputs: Mapping[str, Array],
        owners: Sequence[WorkerRequest] = (),
    ) -> None:
        self.has_ended, self._is_dropped = False, True
        self._number, self._owners = next(_numbers), owners
        self.served: set[WorkerRequest] = set()
        """Those that were sent something just after it was read. They replace its owners."""
        self._inbox = _Inbox()
        entries, payload = arrays.encode_all(inputs, inputs)
        _inboxes[self._number] = self._inbox
        try:
            if self._is_orphan():
                raise ModelError("The request was cancelled.", "cancelled")
            Link.current.send([kind, self._number, *arguments, entries], payload)
            self._is_dropped = False
        except (ModelError, ChannelError) as error:
            failure = error if isinstance(error, ModelError) else ModelError(str(error))
            _inboxes.pop(self._number).append((Response({}, error=failure), True, 0))

    def next(self) -> Response | None:
        """Waits for it. The call must not have ended."""
        while True:
            Link.current.wait_until(lambda: self._inbox or self._is_due_to_drop())
            if self._is_due_to_drop():
                self.cancel()
            if self._inbox:
                break
        response, self.has_ended, size = self._inbox.popleft()
        self._inbox.bytes_out += size
        _last_read.set(weakref.ref(self))
        return response

    def cancel(self) -> None:
        if not self._is_dropped and self._number in _inboxes:
            Link.current.send(["drop", self._number])
        self._is_dropped = True

    def __del__(self) -> None:
        if not self._is_dropped and _inboxes.pop(self._number, None) is not None:
            # The collector may have interrupted this very thread in the middle of a frame.
            _thread.start_new_thread(Link.current.send, (["drop", self._number],))

    def _is_due_to_drop(self) -> bool:
        return not self._is_dropped and self._is_orphan()

    def _is_orphan(self) -> bool:
        owners = list(self.served) or self._owners
        for each in owners:
            if each.is_open:
                return False
        return any(each.cancelled for each in owners)


def note_response_to(request: object) -> None:
    """It shows whom the call that this thread or task has just read is for."""
    reference = _last_read.get(None)
    if reference is not None and (call := reference()) and isinstance(request, WorkerRequest):
        call.served.add(request)


def take(message: list[Any], payload: Buffer) -> None:
    _, number, entries, parameters, error, last = message
    inbox = _inboxes.pop(number, None) if last else _inboxes.get(number)
    if inbox is None:
        return
    if not last and inbox.bytes_in - inbox.bytes_out > MAX_UNREAD_BYTES:
        _inboxes.pop(number, None)
        inbox.append((Response({}, error=ModelError(UNREAD, "unavailable")), True, 0))
        Link.current.send(["drop", number])
        return
    response = None if error is None else Response({}, error=ModelError(error[1], error[0]))
    if entries is not None:
        try:
            response = Response(arrays.decode_all(entries, payload, 0, "Output")[0], parameters)
        except ModelError as fault:
            response = Response({}, error=fault.with_traceback(None))
    inbox.bytes_in += (size := _RESPONSE_BYTES + len(payload))
    inbox.append((response, last, size))
