"""The served models by name and version, and the state of each."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, cast

from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError, UnavailableError, UnknownModelError, quoted
from headrace.core.generation import GenerateRequest, TextGenerator
from headrace.core.inference import InferRequest
from headrace.repository.language.adapter_names import (
    AdaptedModel,
    adapter_names,
    adapters_of,
    only_adapter,
)
from headrace.repository.language.model import LanguageModel
from headrace.repository.served import ServedModel
from headrace.repository.text_tensors.pipeline import TextPipeline, why_not_text
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel
from headrace.telemetry.metrics import ModelMetrics

State = Literal["READY", "LOADING", "UNLOADING", "UNAVAILABLE"]
UNLOADED = "unloaded"

_ANY_VERSION = ("", "-1")
_NAMES_SHOWN = 20


class Canary(Protocol):
    @property
    def candidate(self) -> ServedModel: ...

    def takes(self, request: InferRequest | GenerateRequest | None) -> bool: ...


@dataclass
class Entry:
    serving: dict[int, ServedModel] = field(default_factory=dict)
    latest: ServedModel | None = None
    """It answers the requests that name no version, but for those that the canary takes."""

    stable: int | None = None
    canary: Canary | None = None
    others: dict[int, tuple[State, str]] = field(default_factory=dict)
    """The versions that do not serve, each with the reason."""

    failure: str = ""
    """Why the last load failed, if it did."""

    is_loading: bool = False
    is_required: bool = False
    """The server is not ready without it."""

    @property
    def is_ready(self) -> bool:
        """A candidate that has crashed must not take the server out of service."""
        spared = self.canary and self.canary.candidate
        models = self.serving.values()
        return bool(models) and all(model.is_ready or model is spared for model in models)

    def steer(self, stable: int | None, canary: Canary | None) -> None:
        """If that version does not serve, the highest stands in."""
        self.stable, self.canary = stable, canary
        number = stable if stable in self.serving else max(self.serving, default=None)
        self.latest = None if number is None else self.serving[number]


class Catalog:
    """A request must reach a model in the same turn of the loop in which it was looked up: only
    then does a model that is withdrawn know of every request that it has to finish."""

    def __init__(self) -> None:
        self.created_at = int(time.time())
        self.entries: dict[str, Entry] = {}
        self.metrics: dict[str, ModelMetrics] = {}
        """Of the LLMs. They outlast a change of version."""
        self.has_started = self.is_stopping = False
        self.needs_all_models = True
        self.on_change: Callable[[str], object] = id
        """Told the name of a model, when one of its versions has come or gone."""

    @property
    def is_ready(self) -> bool:
        if not self.has_started or self.is_stopping:
            return False
        return not self.needs_all_models or all(
            entry.is_ready for entry in self.entries.values() if entry.is_required
        )

    @property
    def language_models(self) -> dict[str, LanguageModel]:
        return {
            name: entry.latest.language
            for name, entry in self.entries.items()
            if isinstance(entry.latest, ServedLanguageModel)
        }

    @property
    def text_model_names(self) -> list[str]:
        """Of the LLMs, of the pipelines that answer as one, and of the adapters."""
        models = [
            name
            for name, entry in self.entries.items()
            if isinstance(entry.latest, ServedLanguageModel)
            or (entry.latest is not None and why_not_text(entry.latest.signature) is None)
        ]
        return models + adapter_names(self._adapters(), self.entries)

    def seen_by(self, caller: Caller) -> "Catalog":
        """For looking up. A model that the caller may not call does not exist in it."""
        return _Seen(self, caller) if caller.limits else self

    def served(self) -> Iterator[ServedModel]:
        for entry in self.entries.values():
            yield from (entry.serving[version] for version in sorted(entry.serving))

    def entry(self, name: str) -> Entry:
        return self.entries.setdefault(name, Entry())

    def publish(self, model: ServedModel) -> None:
        entry = self.entry(model.name)
        entry.serving[model.version] = model
        entry.others.pop(model.version, None)
        entry.is_required = True
        self._choose_latest(model.name)

    def withdraw(self, model: ServedModel) -> None:
        entry = self.entry(model.name)
        if entry.serving.get(model.version) is model:
            del entry.serving[model.version]
            entry.others[model.version] = "UNLOADING", ""
            self._choose_latest(model.name)

    def find(self, name: str, version: str = "") -> ServedModel:
        """With no version, the stable one."""
        entry = self.entries.get(name)
        if entry is not None and entry.latest is not None and version in _ANY_VERSION:
            return entry.latest
        if entry is not None and entry.serving:
            for number, model in entry.serving.items():
                if str(number) == version:
                    return model
            raise UnknownModelError(
                f"The model {name!r} has no version {quoted(version)} in service. "
                f"It has {', '.join(map(str, sorted(entry.serving)))}."
            )
        if entry is not None and entry.is_loading:
            raise UnavailableError(f"The model {name!r} is still loading.", "model")
        if entry is not None and entry.failure:
            raise UnavailableError(
                f"The model {name!r} failed to load. The server's log says why.", "model"
            )
        names = [repr(n) for n, each in self.entries.items() if each.serving or each.is_loading]
        shown = ", ".join(names[:_NAMES_SHOWN]) + (" and more" * (len(names) > _NAMES_SHOWN))
        raise UnknownModelError(
            f"The model {quoted(name)} {'is not loaded' if entry else 'does not exist'}. "
            f"This server has {shown or 'none loaded'}.",
            "model",
        )

    def route(
        self, name: str, version: str, request: InferRequest | GenerateRequest | None
    ) -> ServedModel:
        """As `find`, for a request: a canary takes its share of those that name no version."""
        model = self.find(name, version)
        canary = self.entries[name].canary
        if canary is not None and version in _ANY_VERSION and canary.takes(request):
            return canary.candidate
        return model

    def reachable(self, name: str, version: str) -> list[ServedModel]:
        """All that `route` may give."""
        model, canary = self.find(name, version), self.entries[name].canary
        return [model, canary.candidate] if canary and version in _ANY_VERSION else [model]

    def language_model(self, name: str) -> LanguageModel:
        if not isinstance(model := self.find(name), ServedLanguageModel):
            raise InvalidRequestError(f"The model {name!r} is not an LLM.", "model")
        return model.language

    def adapted(self, name: str) -> AdaptedModel | None:
        """None unless it is an adapter's name."""
        return None if name in self.entries else only_adapter(name, self._adapters(name))

    def text_generator(self, name: str) -> TextGenerator:
        return self.adapted(name) or _as_generator(self.find(name))

    def route_text(self, name: str, request: GenerateRequest) -> tuple[TextGenerator, int | None]:
        """With its version, unless it is an adapter."""
        if (adapted := self.adapted(name)) is not None:
            return adapted, None
        model = self.route(name, "", request)
        return _as_generator(model), model.version

    def _adapters(self, name: str | None = None) -> list[AdaptedModel]:
        return adapters_of(self.language_models, name)

    def _choose_latest(self, name: str) -> None:
        entry = self.entries[name]
        entry.steer(entry.stable, entry.canary)
        self.on_change(name)


def _as_generator(model: ServedModel) -> TextGenerator:
    if isinstance(model, ServedLanguageModel):
        return model.language
    if (reason := why_not_text(model.signature)) is not None:
        raise InvalidRequestError(
            f"The model {model.name!r} takes tensors, not text, as {reason}: "
            "use /v2/models/NAME/infer.",
            "model",
        )
    return TextPipeline(model)


class _Seen(Catalog):
    def __init__(self, whole: Catalog, caller: Caller) -> None:
        self._whole, self._caller = whole, caller
        self.created_at = whole.created_at
        self.entries = cast("dict[str, Entry]", _Only(whole.entries, caller.may_call))
        self.metrics = cast("dict[str, ModelMetrics]", _Only(whole.metrics, caller.may_call))

    @property
    def is_ready(self) -> bool:
        return self._whole.is_ready

    def _adapters(self, name: str | None = None) -> list[AdaptedModel]:
        adapters = self._whole._adapters(name)
        return [each for each in adapters if self._caller.may_call(each.full_name)]


class _Only(Mapping[str, Any]):
    """A part of a mapping, which follows its changes."""

    def __init__(self, whole: Mapping[str, Any], keeps: Callable[[str], bool]) -> None:
        self._whole, self._keeps = whole, keeps

    def __getitem__(self, name: str) -> Any:
        value = self._whole[name]
        if not self._keeps(name):
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return filter(self._keeps, self._whole)

    def __len__(self) -> int:
        return sum(1 for _ in self)
