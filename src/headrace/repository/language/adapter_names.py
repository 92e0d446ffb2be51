"""An adapter as a model: it answers to MODEL:ADAPTER, and to its own name if nothing else does."""

import dataclasses
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import GenerateRequest, Generation
from headrace.repository.language.model import LanguageModel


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


def adapters_of(models: Mapping[str, LanguageModel], name: str | None = None) -> list[AdaptedModel]:
    """All, or those that answer to a name."""
    return [
        AdaptedModel(base_name, base, adapter)
        for base_name, base in models.items()
        for adapter in (
            base.scheduler.adapters if name is None else {name, name.removeprefix(f"{base_name}:")}
        )
        if adapter in base.scheduler.adapters
    ]


def only_adapter(name: str, found: Sequence[AdaptedModel]) -> AdaptedModel | None:
    """Of those that answer to the name."""
    found = [each for each in found if each.full_name == name][:1] or found
    if len(found) > 1:
        choices = " or ".join(repr(each.full_name) for each in found)
        raise InvalidRequestError(
            f"Several models have an adapter {quoted(name)}: ask for {choices}.", "model"
        )
    return found[0] if found else None


def adapter_names(adapted: Sequence[AdaptedModel], taken: Container[str]) -> list[str]:
    """The shortest that finds each."""
    uses = Counter(each.adapter for each in adapted)
    return [
        each.full_name if uses[each.adapter] > 1 or each.adapter in taken else each.adapter
        for each in adapted
    ]
