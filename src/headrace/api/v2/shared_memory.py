"""The memory that clients register, to pass tensors outside the request."""

import os
import stat
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from headrace.api.v2.cuda_memory import CudaRegion
from headrace.core import errors
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import Buffer

Kind = Literal["system", "cuda"]
REGION = "shared_memory_region"

_MAX_REGIONS = 4096
# Engines' libraries put their own segments under these names.
_NOT_CLIENTS = ("psm_", "nccl-", "torch_", "sem.", "cuda.shm", "vllm", "__KMP", "triton_python")


class Region(Protocol):
    """It is closed when nothing refers to it, so never under a thread that is reading it."""

    size: int
    facts: dict[str, object]

    def read(self, offset: int, size: int) -> Buffer: ...

    def write(self, offset: int, data: Buffer) -> None: ...


@dataclass(frozen=True, slots=True)
class Span:
    """It does not keep its region open: a client that unregisters one wants the memory back."""

    reference: weakref.ref[Region]
    offset: int
    size: int

    @property
    def region(self) -> Region:
        if (region := self.reference()) is None:
            raise InvalidRequestError("The request's shared memory has been unregistered.")
        return region


class SystemRegion:
    """It is read and written as a file: were it mapped, a client could crash the server by
    making it smaller."""

    def __init__(self, key: str, offset: int, size: int) -> None:
        name = key.removeprefix("/")
        if not name.isprintable() or "/" in name or name.startswith(_NOT_CLIENTS):
            raise InvalidRequestError(
                f"{quoted(key)} cannot be a key: it must have no slash but at its start, "
                f"and not start with {', '.join(_NOT_CLIENTS)}."
            )
        try:
            self._file = os.open(f"/dev/shm/{name}", os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise InvalidRequestError(
                f"The shared memory {quoted(key)} cannot be opened: {error.strerror}."
            ) from None
        close = weakref.finalize(self, os.close, self._file)
        status = os.fstat(self._file)
        has = status.st_size if stat.S_ISREG(status.st_mode) else 0
        if offset + size > has:
            close()
            raise InvalidRequestError(
                f"The shared memory {quoted(key)} has {has} bytes; got {size} from {offset} on."
            )
        self.size, self._start = size, offset
        self.facts: dict[str, object] = {"key": key, "offset": offset, "byte_size": size}

    def read(self, offset: int, size: int) -> Buffer:
        return os.pread(self._file, size, self._start + offset)

    def write(self, offset: int, data: Buffer) -> None:
        try:
            is_whole = os.pwrite(self._file, data, self._start + offset) == len(data)
        except OSError:
            is_whole = False
        if not is_whole:
            raise errors.UnavailableError("The machine's shared memory has no room for an output.")


class ClientMemory:
    def __init__(self, *, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._regions: dict[tuple[str, str], tuple[Kind, Region]] = {}
        """By tenant and name."""
        self._tenant, self._has_right = "", True

    def seen_by(self, tenant: str, *, has_right: bool) -> "ClientMemory":
        """The same table, of which only that tenant's regions show."""
        view = ClientMemory(is_allowed=self._is_allowed)
        view._regions, view._tenant, view._has_right = self._regions, tenant, has_right
        return view

    def register_system(self, name: str, key: str, offset: int, size: int) -> None:
        self._check_new(name)
        self._regions[self._tenant, name] = "system", SystemRegion(key, offset, size)

    def register_cuda(self, name: str, handle: bytes, device: int, size: int) -> None:
        self._check_new(name)
        self._regions[self._tenant, name] = "cuda", CudaRegion(handle, device, size)

    def unregister(self, kind: Kind, name: str) -> None:
        """No name stands for all."""
        for each in self._named(kind, name):
            del self._regions[self._tenant, each]

    def status(self, kind: Kind, name: str) -> list[dict[str, object]]:
        if not (names := self._named(kind, name)) and name:
            raise errors.NotFoundError(f"No {kind} shared memory region is named {quoted(name)}.")
        return [{"name": n, **self._regions[self._tenant, n][1].facts} for n in sorted(names)]

    def span(self, tensor: str, parameters: Mapping[str, object]) -> Span:
        """The place that a tensor's parameters name."""
        self._check_allowed()
        name, size = parameters[REGION], parameters.get("shared_memory_byte_size")
        offset = parameters.get("shared_memory_offset", 0)
        if not isinstance(name, str) or (self._tenant, name) not in self._regions:
            raise InvalidRequestError(f"No shared memory region is named {quoted(str(name))}.")
        if type(size) is not int or type(offset) is not int or min(size, offset) < 0:
            raise InvalidRequestError(
                f"{quoted(tensor)} needs a shared_memory_byte_size, and may have a "
                "shared_memory_offset: whole numbers from 0 up."
            )
        # No local refers to it, as an error's traceback would keep that.
        span = Span(weakref.ref(self._regions[self._tenant, name][1]), offset, size)
        if offset + size > span.region.size:
            raise InvalidRequestError(
                f"The region {quoted(name)} has {span.region.size} bytes; "
                f"{quoted(tensor)} names {size} from {offset} on."
            )
        return span

    def _named(self, kind: Kind, name: str) -> list[str]:
        return [
            n
            for (tenant, n), (its, _) in self._regions.items()
            if (tenant, its) == (self._tenant, kind) and name in ("", n)
        ]

    def _check_allowed(self) -> None:
        if not self._is_allowed:
            raise errors.ForbiddenError(
                "Clients' shared memory is off: start the server with --allow-client-shm."
            )
        if not self._has_right:
            raise errors.ForbiddenError("This key does not have the right 'shared_memory'.")

    def _check_new(self, name: str) -> None:
        self._check_allowed()
        if not 0 < len(name) <= 255:
            raise InvalidRequestError("A region needs a name, of at most 255 characters.")
        if (self._tenant, name) in self._regions:
            raise errors.ConflictError(f"The region {quoted(name)} is already registered.")
        if len(self._regions) >= _MAX_REGIONS:
            raise InvalidRequestError(f"{_MAX_REGIONS} regions are registered: unregister some.")
