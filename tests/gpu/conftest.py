"""The tests that `scripts/gpu` runs. They need only torch, triton, transformers and grpcio.

A plain `pytest` does not collect `check_*.py`, since a rehearsal must choose Triton's interpreter
before anything imports triton. tests/engines/embedded/gpu runs them in a process of their own.
"""

import pytest

from headrace_engines.embedded.gpu import rehearsing


@pytest.fixture
def device():
    import torch

    torch.manual_seed(0)
    return torch.device("cpu" if rehearsing() else "cuda")


@pytest.fixture(autouse=True)
def loop_bounds_in_triton_3_6(monkeypatch):
    """Its interpreter takes int() of an array of one element, which numpy 2.4 refuses."""
    import triton
    from triton.runtime import interpreter

    def patch_and_mend(tensor, scope):
        patch(tensor, scope)
        tensor.__index__ = lambda self: self.handle.data.item()

    if triton.__version__.startswith("3.6."):
        patch = interpreter._patch_lang_tensor
        monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_and_mend)
