"""Which adapters the runner holds, and which streams may run with them now.

An adapter in use has one of `max_loras` seats, so no pass can hold more. While a stream waits for a
seat, later ones wait too, even those whose adapter has one: otherwise no seat might ever come free.
Streams without an adapter never wait here.
"""

from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..contract import engine_pb2 as pb
from ..contract.adapters import checked_folder
from ..contract.refusal import RefusedError
from .inbox import Inbox
from .runner import AdapterHolder
from .stream import Proceed, Stream, refusal


class Adapters:
    def __init__(self, inbox: Inbox, holder: AdapterHolder, seats: int, most_held: int) -> None:
        self._inbox = inbox
        self._holder = holder
        self._seats = seats
        self._most_held = most_held
        self._held: OrderedDict[str, None] = OrderedDict()  # longest unused first
        self._seated: dict[str, dict[Stream, Proceed]] = {}
        self._queue: dict[Stream, Proceed] = {}
        self._checking: set[str] = set()
        self._thread = ThreadPoolExecutor(1, "adapters")

    def enter(self, stream: Stream, proceed: Proceed) -> None:
        if stream.adapter:
            self._queue[stream] = proceed
            self._fill_seats()
        else:
            proceed(None)

    def leave(self, stream: Stream) -> None:
        if not (digest := stream.adapter):
            return
        self._queue.pop(stream, None)
        users = self._seated.get(digest, {})
        if users.pop(stream, None) and not users:
            del self._seated[digest]
            if digest in self._held:
                self._held.move_to_end(digest)
        self._fill_seats()

    def _fill_seats(self) -> None:
        while first := next(iter(self._queue), None):
            digest = first.adapter
            if digest not in self._seated and len(self._seated) == self._seats:
                return
            # Those that waited for the same adapter come along, and share its passes.
            for stream in [each for each in self._queue if each.adapter == digest]:
                proceed = self._seated.setdefault(digest, {})[stream] = self._queue.pop(stream)
                if digest in self._held:
                    proceed(None)
            if digest not in self._held and digest not in self._checking:
                self._check(first.submit.adapter)

    def _check(self, adapter: pb.Adapter) -> None:
        def folder() -> Path | RefusedError:
            try:
                return checked_folder(adapter)
            except RefusedError as error:
                return error
            except ValueError:
                return RefusedError(
                    "the worker cannot read the adapter: its folder has no valid name"
                )

        self._checking.add(adapter.digest)
        self._inbox.delegate(self._thread, folder, lambda found: self._start(adapter.digest, found))

    def _start(self, digest: str, found: Path | RefusedError) -> None:
        self._checking.remove(digest)
        if not (users := self._seated.get(digest)):
            return
        if error := self._add(digest, found) if isinstance(found, Path) else found:
            del self._seated[digest]
        for stream, proceed in users.items():
            proceed(refusal(stream.id, str(error)) if error else None)

    def _add(self, digest: str, folder: Path) -> RefusedError | None:
        if len(self._held) == self._most_held:
            # There is one: this adapter has a seat, and there are no more seats than places.
            unused = next(each for each in self._held if each not in self._seated)
            del self._held[unused]
            self._holder.remove_adapter(unused)
        try:
            self._holder.add_adapter(digest, folder)
        except RefusedError as error:
            return error
        self._held[digest] = None
        return None
