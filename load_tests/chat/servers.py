"""How each server is started: the same weights, KV cache, context and cores, on loopback."""

import ctypes.util
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

from load_tests.chat.local import HOST
from load_tests.chat.machine import allowed_cores
from load_tests.chat.model import Model
from load_tests.chat.results import BenchmarkError, Dtype, KvWidth, Width
from load_tests.chat.roofline import kv_token_bytes

# Room for the longest chat of the chat load.
CONTEXT_TOKENS = 768
LONG_CONTEXT_TOKENS = 4224

GGUF_KINDS: dict[Width, str] = {"bf16": "bf16", "int8": "q8_0", "int4": "q4_0"}

NO_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}


@dataclass(frozen=True)
class Setup:
    model: Model
    width: Width
    max_streams: int
    context_tokens: int = CONTEXT_TOKENS
    cache_limit_tokens: int | None = None
    """For each worker. None gives every stream room for a whole context."""

    cores: tuple[int, ...] = ()
    """Empty is all that this process may use."""

    kv_width: KvWidth = "bf16"
    """Only the embedded engine is given another."""

    @property
    def kv_cache_tokens(self) -> int:
        return self.cache_limit_tokens or self.max_streams * self.context_tokens

    @property
    def kv_cache_bytes(self) -> int:
        return self.kv_cache_tokens * kv_token_bytes(self.model.shape)

    def size_flags(self, dtype: Dtype) -> list[object]:
        """As Headrace and vLLM both spell them."""
        cache_bytes = self.kv_cache_bytes * (2 if dtype == "float32" else 1)
        return [
            *("--dtype", dtype, "--kv-cache-memory-bytes", cache_bytes),
            *("--max-model-len", self.context_tokens),
        ]


@dataclass(frozen=True)
class Launch:
    program: Path
    arguments: list[object]
    weights: list[Path]
    ready_path: str
    port_flags: tuple[str, ...] = ("--port",)
    """Each is given a free port. The first is the API's."""

    environment: dict[str, str] = field(default_factory=dict)
    cores: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for path in (self.program, *self.weights):
            if not path.is_file():
                raise BenchmarkError(f"{path} does not exist")


class Server(Protocol):
    name: str
    widths: tuple[Width, ...]

    def launch(self, setup: Setup) -> Launch: ...

    def build(self, log: str) -> str:
        """What tells this build from others, given the log of a running server."""


def headrace_serve(setup: Setup, flags: list[object]) -> Launch:
    return Launch(
        Path(sys.executable).with_name("headrace"),
        ["serve", setup.model.folder, *flags],
        list(setup.model.folder.glob("*.safetensors")),
        "/v2/health/ready",
        port_flags=("--http-port", "--metrics-port", "--grpc-port"),
        cores=setup.cores,
    )


@dataclass
class Headrace:
    name: str = "headrace"
    dtype: Dtype = "bfloat16"
    widths: tuple[Width, ...] = ("bf16", "int8", "int4")
    only_avx2: bool = False

    def launch(self, setup: Setup) -> Launch:
        flags = setup.size_flags(self.dtype)
        if setup.width != "bf16":
            flags += ["--quantization", setup.width]
        if setup.kv_width != "bf16":
            flags += ["--kv-cache-dtype", setup.kv_width]
        environment = {"HEADRACE_KERNELS": "avx2"} if self.only_avx2 else {}
        return replace(headrace_serve(setup, flags), environment=environment)

    def build(self, log: str) -> str:
        kernels = re.search(r"tuned path, (.+? kernels)", log)
        return kernels[1] if kernels else "the general path"


@dataclass
class Vllm:
    name: str
    venv: Path
    dtype: Dtype
    """float32 widens the bf16 weights, which is faster on a CPU that has no bf16 products."""

    widths: tuple[Width, ...] = ("bf16",)

    def launch(self, setup: Setup) -> Launch:
        return Launch(
            self.venv / "bin" / "vllm",
            [
                *("serve", setup.model.folder, "--host", HOST, *self._engine_flags(setup)),
                "--enable-prompt-tokens-details",
                *("--disable-log-stats", "--disable-uvicorn-access-log"),
            ],
            list(setup.model.folder.glob("*.safetensors")),
            "/health",
            environment=self._environment(setup),
            cores=setup.cores,
        )

    def build(self, log: str) -> str:
        found = self.venv.glob("lib/*/site-packages/vllm-*.dist-info")
        return " ".join(path.stem.removeprefix("vllm-") for path in found)

    def _engine_flags(self, setup: Setup) -> list[object]:
        return [
            *setup.size_flags(self.dtype),
            *("--max-num-seqs", setup.max_streams, "--enable-prefix-caching"),
            # With its default blocks of 128, a later turn computes more of its history again.
            *("--block-size", 32),
        ]

    def _environment(self, setup: Setup) -> dict[str, str]:
        # vLLM asks for Intel's OpenMP and tcmalloc, where they can be had.
        preload = [ctypes.util.find_library("tcmalloc_minimal"), *self.venv.glob("lib/libiomp5.so")]
        return {
            "GLOO_SOCKET_IFNAME": "lo",
            "LD_PRELOAD": ":".join(str(library) for library in preload if library),
            "PATH": f"{self.venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, setup.cores or allowed_cores())),
            "VLLM_HOST_IP": HOST,
        }


class HeadraceOverVllm(Vllm):
    """The same engine, flags and environment, with Headrace in place of vLLM's own front end."""

    def launch(self, setup: Setup) -> Launch:
        python = self.venv / "bin" / "python"
        if not python.is_file():
            raise BenchmarkError(f"{python} does not exist")
        engine = ("--engine", "vllm", "--engine-python", f"vllm={python}")
        launch = headrace_serve(setup, [*engine, *self._engine_flags(setup)])
        return replace(launch, environment=self._environment(setup))


@dataclass
class LlamaServer:
    name: str
    program: Path
    gguf_folder: Path
    flash_attention: Literal["auto", "off"]
    """Which is faster depends on the width and the number of streams."""

    widths: tuple[Width, ...] = ("bf16", "int8", "int4")

    def launch(self, setup: Setup) -> Launch:
        weights = self.gguf_folder / f"{setup.model.name}-{GGUF_KINDS[setup.width]}.gguf"
        return Launch(
            self.program,
            [
                *("--model", weights, "--host", HOST, "--threads", len(allowed_cores())),
                *("--parallel", setup.max_streams, "--ctx-size", setup.kv_cache_tokens),
                *("--flash-attn", self.flash_attention),
            ],
            [weights],
            "/health",
        )

    def build(self, log: str) -> str:
        said = subprocess.run([self.program, "--version"], capture_output=True, text=True)
        version = re.search(r"version: (.+)", said.stdout + said.stderr)
        return version[1] if version else "of unknown version"
