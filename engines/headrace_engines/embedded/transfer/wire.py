"""What the two workers say to each other: one gRPC call, whose messages are plain bytes.

The request is a ticket, and then the hashes of consecutive blocks. Each answer is a piece: one
`read_blocks` of the next of them. The answers may end early.
"""

import json
from dataclasses import asdict, dataclass
from typing import Self

from ...contract import engine_pb2 as pb

SERVICE_NAME = "headrace.embedded.v1.Blocks"
METHOD_NAME = "Fetch"

TICKET_BYTES = 16


def block_bytes(description: pb.Description) -> int:
    """Of each block in a piece."""
    return description.kv_cache_bytes // description.total_blocks


@dataclass(frozen=True)
class Parameters:
    """A submit's `kv_transfer_parameters`."""

    address: str
    ticket: str
    kv_format: str

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError."""
        match json.loads(data):
            case {"address": str(address), "ticket": str(ticket), "kv_format": str(kv_format)}:
                return cls(address, ticket, kv_format)
        raise ValueError("the parameters are not those of an embedded worker")
