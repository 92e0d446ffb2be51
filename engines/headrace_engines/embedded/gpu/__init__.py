"""The Llama family on an NVIDIA GPU. Importing this file loads neither torch nor triton."""

import ctypes
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ...contract.launch import StartError

REHEARSAL_VARIABLE = "HEADRACE_REHEARSE_GPU"


def rehearsing() -> bool:
    """For tests: device "cuda" then runs this package's runner on the CPU."""
    return os.environ.get(REHEARSAL_VARIABLE) == "1"


def choose_device(asked: Literal["cpu", "cuda"] | None) -> Literal["cpu", "cuda"]:
    """With nothing asked, a GPU if one can be used. Raises StartError."""
    if asked == "cpu" or rehearsing():
        return asked or "cpu"
    obstacle = gpu_obstacle()
    if obstacle and asked:
        raise StartError(f"device is cuda, but {obstacle}")
    return "cpu" if obstacle else "cuda"


def gpu_obstacle() -> str | None:
    """Why no GPU can be used here, if none can."""
    install = "in Headrace's folder, run pip install '.[gpu]'"
    torch = find_spec("torch")
    if not (torch and torch.origin and find_spec("triton")):
        return f"a GPU needs torch and triton: {install}"
    if not _visible_gpus():
        return "no GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if not (Path(torch.origin).parent / "lib/libtorch_cuda.so").exists():
        return f"this torch was built without CUDA: uninstall it, and {install}"
    return None


def _visible_gpus() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
