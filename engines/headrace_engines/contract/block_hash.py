"""Names for KV blocks, which the server and every engine compute alike.

A block's hash covers its tokens and its parent's hash, so it names the whole prefix. It is a
cryptographic hash because a collision would show one client's prompt to another.
"""

import json
import struct
from collections.abc import Sequence
from hashlib import blake2b

from .engine_pb2 import Submit

_DIGEST_BYTES = 16
_EMPTY = blake2b(digest_size=_DIGEST_BYTES)


def root_hash(cache_salt: str = "", adapter: str = "", media_digests: Sequence[str] = ()) -> bytes:
    """The parent of a stream's first block: all that its keys depend on, beside its tokens."""
    identity = json.dumps([cache_salt, adapter, list(media_digests)]).encode()
    return blake2b(identity, digest_size=_DIGEST_BYTES, person=b"root").digest()


def root_hash_of(submit: Submit) -> bytes:
    digests = [media_digest(each.data) for each in submit.media]
    return root_hash(submit.cache_salt, submit.adapter.digest, digests)


def media_digest(data: bytes) -> str:
    return blake2b(data, digest_size=_DIGEST_BYTES, person=b"media").hexdigest()


def block_hash(parent: bytes, token_ids: Sequence[int]) -> bytes:
    return block_hashes(parent, token_ids, len(token_ids))[0]


def block_hashes(parent: bytes, token_ids: Sequence[int], block_size: int) -> list[bytes]:
    """Of each full block."""
    tokens, step = struct.pack(f"<{len(token_ids)}I", *token_ids[:]), 4 * block_size
    hashes = []
    for end in range(step, len(tokens) + 1, step):
        # Copying a prepared state is faster than making a new one.
        digest = _EMPTY.copy()
        digest.update(parent + tokens[end - step : end])
        hashes.append(parent := digest.digest())
    return hashes
