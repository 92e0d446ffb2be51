"""An adapter as a model: it answers to MODEL:ADAPTER, and to its own name if nothing else does."""

import dataclasses
from collections import Counter
from collections.abc import Container, Mapping
from contextlib import AbstractAsyncContextManager

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import GenerateRequest, Generation
from headrace.repository.language_model import LanguageModel


@dataclasses.dataclass(frozen=True)
class AdaptedModel:
    base_name: str
    base: LanguageModel
    adapter: str

    @property
    def full_name(self) -> str:
        return f"{self.base_name}:{self.adapter}"

    def generate(self, request: GenerateRequest) -> AbstractAsyncContextManager[Generation]:
        if request.adapter not in (None, self.adapter):
            raise InvalidRequestError("'model' and 'lora_name' name two adapters.", "lora_name")
        return self.base.generate(dataclasses.replace(request, adapter=self.adapter))


def find_adapter(name: str, models: Mapping[str, LanguageModel]) -> AdaptedModel | None:
    for base_name, base in models.items():
        adapter = name.removeprefix(f"{base_name}:")
        if adapter != name and adapter in base.scheduler.adapters:
            return AdaptedModel(base_name, base, adapter)
    found = [
        AdaptedModel(*each, name) for each in models.items() if name in each[1].scheduler.adapters
    ]
    if len(found) > 1:
        choices = " or ".join(repr(each.full_name) for each in found)
        raise InvalidRequestError(
            f"Several models have an adapter {quoted(name)}: ask for {choices}.", "model"
        )
    return found[0] if found else None


def adapter_names(models: Mapping[str, LanguageModel], taken: Container[str]) -> list[str]:
    """The shortest that finds each."""
    adapted = [
        AdaptedModel(base_name, base, adapter)
        for base_name, base in models.items()
        for adapter in base.scheduler.adapters
    ]
    uses = Counter(each.adapter for each in adapted)
    return [
        each.full_name if uses[each.adapter] > 1 or each.adapter in taken else each.adapter
        for each in adapted
    ]
