"""When the server's memory is freed and given back. Only glibc is told; others have their ways."""

import asyncio
import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_EVERY_S = 5


def reuse_large_buffers() -> None:
    """Or glibc gives each large body's memory back at once, and the next pays for every page."""
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def collect_seldom() -> None:
    """A full collection walks every open stream, and all wait meanwhile. By default there would be
    a dozen while 10,000 arrive."""
    # What start-up made is there to stay, until a version retires.
    gc.freeze()
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)


def keep_trimming() -> None:
    """For as long as the loop runs. Or the server would stay as large as at its busiest moment."""
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is not None:
        trim(ctypes.c_size_t(0))
        asyncio.get_running_loop().call_later(_TRIM_EVERY_S, keep_trimming)
