"""Runs the engine at Llama-8B's sizes with no GPU: python -m load_tests.gpu.dry_run

Tensors have shapes and no memory, and Triton compiles each launch for the target and then drops it.
That shows what the kernels need of a GPU, and how long a step's Python takes. Any wait for a value
on the device would raise an error.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from headrace_engines.embedded.gpu.device import Action, HostDevice

from .load import Load
from .model import LLAMA_8B, random_engine

_PROMPT_TOKENS = 512
_STEPS = 200


@dataclass(frozen=True)
class Compiled:
    name: str
    warps: int
    registers: int
    spilled_bytes: int
    shared_bytes: int
    matrix_instruction: str
    widest_load_bytes: int


class AbsentDevice(HostDevice):
    name = "no device"
    where = torch.device("meta")

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.zeros(tensor.shape, dtype=tensor.dtype)

    def capture(self, work: Action) -> Action:
        work()
        return lambda: None


def compile_only(capability: int) -> list[Compiled]:
    """Gives Triton a driver that launches nothing. The list grows as kernels are compiled."""
    compiled: list[Compiled] = []

    def record(*, key: str, fn: Any, **_: object) -> None:
        compiled.append(_inspect(fn.jit_function.device_caches[0][0][key]))

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        launcher_cls=lambda *_: lambda *_: None,
        utils=SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": 227 << 10},
            load_binary=lambda *_: (1, 1, 0, 0, 1024),
            unload_module=lambda _: None,
        ),
    )
    triton.runtime.driver.set_active(driver)
    triton.knobs.runtime.jit_post_compile_hook = record
    return compiled


def _inspect(kernel: Any) -> Compiled:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    ptx = kernel.asm["ptx"]
    loads = re.findall(r"ld\.global(?:\.v(\d))?\.\w(\d+)", ptx)
    widths = [int(count or 1) * int(bits) // 8 for count, bits in loads]
    return Compiled(
        name=kernel.name,
        warps=kernel.metadata.num_warps,
        registers=int(usage["REG"]),
        spilled_bytes=int(usage["STACK"]) + int(usage["LOCAL"]),
        shared_bytes=kernel.metadata.shared,
        matrix_instruction=next((name for name in ("wgmma", "mma.sync") if name in ptx), ""),
        widest_load_bytes=16 if "cp.async.cg" in ptx else max(widths),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capability", type=int, default=90)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--streams", type=int, default=256)
    arguments = parser.parse_args()
    compiled = compile_only(arguments.capability)
    with tempfile.TemporaryDirectory() as folder:
        # A graph's replay takes the same Python however many layers it has.
        engine = random_engine(
            Path(folder),
            replace(LLAMA_8B, layers=1),
            2048,
            arguments.streams,
            AbsentDevice(),
            dtype=arguments.dtype,
        )
    compiled_at_start, step_ms = len(compiled), {}
    for name, sampling in {"greedy": {}, "top_p": {"temperature": 1, "top_p": 0.9}}.items():
        with Load(engine, arguments.streams, _PROMPT_TOKENS, **sampling) as load:
            began = time.process_time()
            load.run(_STEPS)
            step_ms[name] = round((time.process_time() - began) / _STEPS * 1e3, 2)
    report = {
        "kernels": [asdict(kernel) for kernel in compiled],
        "compiled_while_serving": len(compiled) - compiled_at_start,
        "python_ms_per_step": step_ms,
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
