"""An outside engine's parameters for fetching a prompt's KV blocks, on their way between workers.

The engines trust them wholly: damaged ones end the engine, and ones that have outlived the blocks
make vLLM read whatever is there now. So they travel with their age, and a checksum that covers the
prompt. Whatever fails either test is dropped, and the prompt is computed.
"""

import json
import os
import struct
import time
from hashlib import blake2b
from typing import Any

from ..contract import engine_pb2 as pb
from ..contract.block_hash import block_hash, root_hash_of
from ..contract.launch import StartError, WorkerSpec
from ..contract.peers import is_loopback

ROLES = {"both": pb.ROLE_UNSPECIFIED, "prefill": pb.ROLE_PREFILL, "decode": pb.ROLE_DECODE}
HELD_S = 30
"""How long a prefill worker keeps blocks that nobody fetches, unless the operator says."""

_CHECKSUM_BYTES = 16
_TIMES = struct.Struct("<dd")


def seal(submit: pb.Submit, parameters: dict[str, Any], held_s: float) -> bytes:
    # The other half is for the fetch, and for clocks that differ.
    body = _TIMES.pack(time.time(), held_s / 2) + json.dumps(parameters).encode()
    return _checksum(submit, body) + body


def unseal(submit: pb.Submit) -> dict[str, Any]:
    """Empty if the blocks are not to be fetched."""
    sealed = submit.kv_transfer_parameters
    checksum, body = sealed[:_CHECKSUM_BYTES], sealed[_CHECKSUM_BYTES:]
    if not body or checksum != _checksum(submit, body):
        return {}
    made_at, good_for_s = _TIMES.unpack_from(body)
    return json.loads(body[_TIMES.size :]) if abs(time.time() - made_at) < good_for_s else {}


def kv_format(engine: str, *facts: object) -> str:
    return f"{engine}-{blake2b(repr(facts).encode(), digest_size=8).hexdigest()}"


def prepare_network(spec: WorkerSpec, option: str) -> None:
    """Both engines send blocks through UCX. `option` is their name for how they are sent."""
    if spec.tls_cert and option not in spec.options:
        raise StartError(
            f"this engine sends KV blocks without TLS; set {option} to say that it may"
        )
    if is_loopback(spec.peer_host):
        # It would listen on every interface. Between hosts it must choose, for it may find RDMA.
        os.environ.setdefault("UCX_NET_DEVICES", "lo")


def _checksum(submit: pb.Submit, body: bytes) -> bytes:
    prompt = block_hash(root_hash_of(submit), submit.prompt_token_ids)
    return blake2b(prompt + body, digest_size=_CHECKSUM_BYTES).digest()
