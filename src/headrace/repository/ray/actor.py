"""What runs on a Ray node: a joined worker, in the place that Ray has given it."""

import logging
from pathlib import Path

import msgspec
import ray
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from headrace.core.errors import OperatorError
from headrace.repository.language.joining import joined_worker
from headrace.repository.placement.footprint import ranks_of
from headrace.repository.ray.messages import Order, Setup
from headrace.repository.source import EMBEDDED, HubModel, ModelSource, WorkerGroup
from headrace.workers.join.settings import Address, JoinSettings, Tls

log = logging.getLogger(__name__)

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def node_address() -> str:
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


def seal(message: bytes, public_key: bytes) -> bytes:
    """For one actor's eyes. Ray sends and stores a call's arguments in clear."""
    return _SUITE.encrypt(message, X25519PublicKey.from_public_bytes(public_key))


class Actor:
    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()

    async def introduce(self) -> tuple[str, bytes]:
        """Its node, and the key with which to seal the setup."""
        return ray.get_runtime_context().get_node_id(), self._key.public_key().public_bytes_raw()

    async def run(self, sealed_setup: bytes, order_line: bytes, node_share: float) -> str:
        """Returns only to say why it cannot run."""
        setup = msgspec.json.decode(_SUITE.decrypt(sealed_setup, self._key), type=Setup)
        order = msgspec.json.decode(order_line, type=Order)
        own_host = node_address()
        try:
            tls = Tls(*(Path(each) if each else None for each in setup.tls_files))
            async with joined_worker(
                _source_of(order),
                [Address(setup.join_host or own_host, setup.join_port)],
                JoinSettings(setup.secret, tls, own_host),
                interpreters={},
                progress=lambda *_: None,
                placed_as=order.worker_id,
                memory_share=node_share,
            ) as agent:
                await agent.run(connect_within_s=order.patience_s)
        except OperatorError as error:
            return f"on {own_host}: {error}"
        return "it was dismissed"


def _source_of(order: Order) -> ModelSource:
    options = order.options
    if order.engine == EMBEDDED and not order.bundle.gpus:
        # Ray only counts CPUs, and leaves it to a worker to keep within its own.
        options = {"num_threads": max(order.bundle.cpus // ranks_of(options), 1), **options}
    group = WorkerGroup(
        order.engine,
        options,
        interpreter=order.interpreter,
        role=order.role,
        load_timeout_s=order.load_timeout_s,
    )
    tokenizer = None if order.tokenizer is None else _place(order.tokenizer)
    return ModelSource(order.model, _place(order.location), (group,), None, tokenizer)


def _place(location: str | HubModel) -> Path | HubModel:
    if isinstance(location, HubModel):
        return location
    if not Path(location).is_dir():
        raise OperatorError(f"there is no folder {location}: every node needs it at that path")
    return Path(location)
