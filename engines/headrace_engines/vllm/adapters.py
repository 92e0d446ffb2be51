"""LoRA adapters, tried in vLLM's ranks before any request names them.

vLLM's own `add_lora` will not do. It takes weights that are too small or fit no layer without a
word, and when several ranks fail, it leaves answers unread that the next step takes for its own.
"""

from typing import Any

from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU
from vllm.lora.request import LoRARequest
from vllm.v1.engine.async_llm import AsyncLLM

from ..contract.refusal import RefusedError
from ..outside.adapter_copies import Copy
from ..outside.reasons import reason_of


def lora_request(copy: Copy) -> LoRARequest:
    return LoRARequest(copy.digest, copy.number, str(copy.folder))


class VllmLoader:
    def __init__(self, llm: AsyncLLM) -> None:
        self._llm = llm

    async def load(self, copy: Copy) -> None:
        arguments = copy.digest, copy.number, str(copy.folder)
        verdicts = await self._llm.collective_rpc("try_adapter", args=arguments)
        fault = next((fault for fault, _ in verdicts if fault), None)
        # Each pipeline stage has only some of the layers.
        if not fault and (strays := set.intersection(*(set(names) for _, names in verdicts))):
            fault = f"it changes {min(strays)}, which cannot take a delta here"
        if fault:
            await self.unload(copy)
            fault = fault.replace(str(copy.folder), "the adapter")
            raise RefusedError(f"vLLM cannot apply the adapter: {fault}")

    async def unload(self, copy: Copy) -> None:
        await self._llm.remove_lora(copy.number)


class _CpuDeltas(PunicaWrapperCPU):  # type: ignore[misc]
    """A token without an adapter has slot -1, which vLLM's CPU code takes for the last slot."""

    def add_shrink(self, shrunk: Any, *arguments: Any, **options: Any) -> None:
        super().add_shrink(shrunk, *arguments, **options)
        if not self.no_lora:
            for each in shrunk:
                each.masked_fill_(self.token_lora_indices[:, None] < 0, 0)

    def add_lora_logits(self, *arguments: Any, **options: Any) -> None:
        """Adapters of the output layer or the embedding are refused, but only once they have been
        in a slot, where their weights stay. So neither kind of delta is ever added."""

    add_lora_embedding = add_lora_logits


def try_in_rank(manager: Any, digest: str, number: int, folder: str) -> tuple[str, list[str]]:
    """What is wrong with it, if anything, and the modules that this rank has no place for."""
    request = LoRARequest(digest, number, folder)
    for deltas in manager._adapter_manager.punica_wrapper_mapping.values():
        if type(deltas) is PunicaWrapperCPU:
            deltas.__class__ = _CpuDeltas
    try:
        shapes, strays = _layer_shapes(manager._adapter_manager), []
        for name, weights in manager._load_adapter(request).loras.items():
            down, up = weights.lora_a, weights.lora_b
            if not (down.isfinite().all() and up.isfinite().all()):
                return f"it has values that are not finite in {name}", []
            whole = up.shape[0], down.shape[1]
            if name not in shapes:
                strays.append(name)
            elif shapes[name] not in (None, whole) or len(down) != up.shape[1]:
                factors = f"{tuple(down.shape)} and {tuple(up.shape)}"
                return f"it does not fit the model: {name} has factors {factors}", []
        manager.add_adapter(request)
    except Exception as error:
        return reason_of(error), []
    return "", [name for name in strays if ".experts" not in name]


def _layer_shapes(model: Any) -> dict[str, tuple[int, int] | None]:
    """Outputs and inputs of each whole linear layer, by PEFT's names. None is left to vLLM."""
    shapes: dict[str, tuple[int, int] | None] = {}
    for name, module in model.modules.items():
        layer, parts = module.base_layer, model.packed_modules.get(name, [name])
        if not hasattr(layer, "input_size"):
            continue
        if hasattr(layer, "total_num_kv_heads"):
            # Its own sizes count a KV head again for each rank that has a copy.
            queries, keys = layer.total_num_heads * layer.head_size, layer.total_num_kv_heads
            sizes = [queries, keys * layer.head_size, keys * layer.v_head_size]
        else:
            sizes = getattr(layer, "output_sizes", None) or [layer.output_size]
        sizes = [sum(sizes)] if len(parts) == 1 else sizes
        if len(sizes) == len(parts):
            shapes |= {p: (size, layer.input_size) for p, size in zip(parts, sizes, strict=True)}
        else:
            shapes |= dict.fromkeys(parts)
    return shapes
