"""vLLM's NIXL connector, kept to the worker's cores. vLLM imports it by its name."""

import os
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1 import nixl


class NixlConnector(nixl.NixlConnector):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        # On a CPU it moves the model's thread to the host's last core, in every worker alike.
        cores = os.sched_getaffinity(0)
        super().__init__(vllm_config, role, kv_cache_config)
        os.sched_setaffinity(0, cores)
