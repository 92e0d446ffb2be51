"""What the front ends answer from."""

from dataclasses import dataclass
from typing import Self

from headrace.access.rights import Keys
from headrace.api.openai.responses.store import ResponseStore
from headrace.api.resumable import ResumableStreams
from headrace.api.settings import ApiSettings
from headrace.api.v2.shared_memory import ClientMemory
from headrace.repository.catalog import Catalog
from headrace.repository.control import ModelControl
from headrace.repository.language_model import LanguageModel
from headrace.repository.served import LoadSettings
from headrace.telemetry.custom_metrics import CustomMetrics
from headrace.telemetry.tracing import Tracer


@dataclass(frozen=True, slots=True)
class Services:
    catalog: Catalog
    control: ModelControl
    settings: ApiSettings
    keys: Keys
    memory: ClientMemory
    tracer: Tracer
    custom_metrics: CustomMetrics
    responses: ResponseStore
    resumable: ResumableStreams

    @classmethod
    def of(
        cls, catalog: Catalog, control: ModelControl, settings: ApiSettings, loading: LoadSettings
    ) -> Self:
        keys = Keys(settings.api_key, settings.admin_key)
        memory = ClientMemory(is_allowed=settings.allows_client_shm)
        return cls(
            catalog,
            control,
            settings,
            keys,
            memory,
            loading.tracer,
            loading.custom_metrics,
            ResponseStore(settings.response_store_s),
            ResumableStreams(settings.stream_resume_s),
        )

    def language_model(self, name: str) -> LanguageModel:
        """The one with this name's tokenizer: for an adapter, its base."""
        adapted = self.catalog.adapted(name)
        return self.catalog.get(name) if adapted is None else adapted.base
