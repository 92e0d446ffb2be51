"""The KV connector of a prefill or decode worker: NIXL's, unless the operator names another."""

import json
import os
import socket
from importlib.util import find_spec
from typing import Any

from ..contract.launch import StartError, WorkerSpec
from ..outside.handover import HELD_S, prepare_network

_OPTION = "kv_transfer_config"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_NIXL = {"kv_connector": "NixlConnector", "kv_connector_module_path": f"{__package__}.nixl"}

_reserved: list[socket.socket] = []


def with_connector(spec: WorkerSpec) -> dict[str, object]:
    """The worker's options, with all that its role needs and the operator has left open."""
    if spec.role == "both":
        return spec.options
    given = spec.options.get(_OPTION) or {}
    given = json.loads(given) if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise StartError(f"{_OPTION} must be an object, not {json.dumps(given)}")
    config = {"kv_role": _KV_ROLES[spec.role], "kv_load_failure_policy": "recompute"}
    if given.get("kv_connector", "NixlConnector") == "NixlConnector":
        if not (find_spec("nixl") or find_spec("nixl_rocm")):
            raise StartError(
                f"a {spec.role} worker on vLLM needs the nixl package in vLLM's environment, "
                f"or another connector in {_OPTION}"
            )
        config |= _NIXL
    prepare_network(spec, _OPTION)
    os.environ.setdefault("VLLM_NIXL_SIDE_CHANNEL_HOST", spec.peer_host)
    host = os.environ["VLLM_NIXL_SIDE_CHANNEL_HOST"]
    os.environ.setdefault("VLLM_NIXL_SIDE_CHANNEL_PORT", str(_reserve_port(host)))
    return spec.options | {_OPTION: config | given}


def held_s(config: Any) -> float:
    return float(config.kv_transfer_config.get_from_extra_config("kv_lease_duration", HELD_S))


def _reserve_port(host: str) -> int:
    """vLLM binds it much later. Till then a socket that never listens keeps it from all others."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    _reserved.append(holder)
    return int(holder.getsockname()[1])
