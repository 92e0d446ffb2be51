"""What the server learns from NVML, against what CUDA tells a worker."""

import pytest
import torch


def test_the_server_finds_cudas_gpus_in_cudas_order():
    pytest.importorskip("pynvml")
    from headrace.workers.devices import this_machine

    found = this_machine().gpus
    real = [torch.cuda.get_device_properties(at) for at in range(torch.cuda.device_count())]
    assert [gpu.uuid.partition("-")[2] for gpu in found] == [str(gpu.uuid) for gpu in real]
    assert [gpu.memory_bytes for gpu in found] == pytest.approx(
        [gpu.total_memory for gpu in real], rel=0.01
    )
