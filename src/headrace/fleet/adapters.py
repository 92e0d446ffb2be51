"""A model's LoRA adapters, by name."""

from collections.abc import Iterator

from headrace.core.errors import UnknownModelError, quoted
from headrace_engines.contract.engine_pb2 import Adapter

_NAMES_SHOWN = 20


class Adapters:
    """A stream keeps the adapter that it began with, whatever becomes of the name."""

    def __init__(self) -> None:
        self._by_name: dict[str, Adapter] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> Adapter:
        if (adapter := self._by_name.get(name)) is None:
            shown = ", ".join(map(repr, list(self)[:_NAMES_SHOWN]))
            more = " and more" * (len(self) > _NAMES_SHOWN)
            raise UnknownModelError(
                f"The model has no adapter {quoted(name)}. It has {shown or 'none'}{more}.",
                "lora_name",
            )
        return adapter

    def put(self, name: str, adapter: Adapter) -> None:
        self._by_name[name] = adapter

    def remove(self, name: str) -> None:
        self.get(name)
        del self._by_name[name]
