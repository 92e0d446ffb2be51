"""Prints the GPUs' UUIDs in CUDA's order. A script, to keep CUDA out of the server's process."""

import ctypes
import sys
import uuid


def main() -> None:
    cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    name = ctypes.create_string_buffer(16)
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(name, device):
            sys.exit(1)
        print(f"GPU-{uuid.UUID(bytes=name.raw)}")


if __name__ == "__main__":
    main()
