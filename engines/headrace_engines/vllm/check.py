"""Imports all that the worker uses of vLLM, and looks for its device."""

from ..outside.check import require_package, run_check


def _describe() -> str:
    require_package("vllm", "vllm")
    from . import load  # noqa: F401
    from .description import describe_installation

    return describe_installation()


if __name__ == "__main__":
    run_check(_describe)
