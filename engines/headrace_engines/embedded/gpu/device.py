"""All that the runner asks of CUDA itself, and a stand-in for it on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...contract.launch import StartError
from ...contract.machine import available_memory_bytes

Action = Callable[[], None]


class HostDevice:
    """For rehearsals. Everything has happened by the time that its call returns."""

    name = "a rehearsal on the CPU"
    where = torch.device("cpu")

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        return (available_memory_bytes(),) * 2

    def pinned(self, size: int) -> Tensor:
        """Bytes on the host that the device can copy while the host goes on."""
        return torch.empty(size, dtype=torch.uint8)

    def fetch(self, tensor: Tensor) -> Tensor:
        """A copy on the host, which is complete once a later mark has been waited for."""
        return tensor.to("cpu", non_blocking=True, copy=True)

    def mark(self) -> Action:
        """Returns a wait for all that has been started so far."""
        return lambda: None

    def capture(self, work: Action) -> Action:
        """Runs the work once, and returns a way to repeat it on the same memory."""
        work()
        return work


class CudaDevice(HostDevice):
    def __init__(self, index: int) -> None:
        if index >= (count := torch.cuda.device_count()):
            raise StartError(
                f"rank {index} has no GPU, as torch sees {count}: lower tensor_parallel_size, "
                "or check CUDA_VISIBLE_DEVICES and the driver"
            )
        self.where = torch.device("cuda", index)
        self.name = torch.cuda.get_device_name(index)
        if (capability := torch.cuda.get_device_capability(index)) < (8, 0):
            raise StartError(
                f"the {self.name} has compute capability {capability[0]}.{capability[1]}, and "
                "the kernels need 8.0: set device to cpu, or use vLLM"
            )
        torch.cuda.set_device(index)
        self._capturing = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        # Graphs never run at once and leave no result in it, so they can share their memory.
        self._pool = torch.cuda.graph_pool_handle()

    def memory(self) -> tuple[int, int]:
        return torch.cuda.mem_get_info(self.where)

    def pinned(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def mark(self) -> Action:
        event: torch.cuda.Event = torch.cuda.current_stream().record_event()
        return event.synchronize

    def capture(self, work: Action) -> Action:
        # The first run compiles kernels and lets cuBLAS and NCCL set up, which a graph cannot hold.
        self._capturing.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._capturing):
            work()
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog makes CUDA calls from its own thread meanwhile.
        with torch.cuda.graph(
            graph, pool=self._pool, stream=self._capturing, capture_error_mode="thread_local"
        ):
            work()
        return graph.replay
