"""What the front ends answer from."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec

from headrace.access.keys import Key
from headrace.access.rights import Right
from headrace.api.openai.responses.store import ResponseStore
from headrace.api.resumable import ResumableStreams
from headrace.api.service_headers import with_headers
from headrace.api.settings import ApiSettings
from headrace.api.stream_processes.pool import StreamProcesses
from headrace.api.v2.shared_memory import ClientMemory
from headrace.core.caller import ANYONE, Caller
from headrace.core.spans import Span
from headrace.repository.catalog import Catalog
from headrace.repository.control import ModelControl
from headrace.repository.language.model import LanguageModel
from headrace.repository.served import LoadSettings
from headrace.telemetry.custom_metrics import CustomMetrics
from headrace.telemetry.request_spans import KEY
from headrace.telemetry.tracing import Tracer

_NO_KEY = Key(frozenset())


@dataclass(frozen=True, slots=True)
class Services:
    """A route has them as its caller sees them."""

    catalog: Catalog
    control: ModelControl
    settings: ApiSettings
    memory: ClientMemory
    tracer: Tracer
    custom_metrics: CustomMetrics
    responses: ResponseStore
    resumable: ResumableStreams
    stream_processes: StreamProcesses
    key: Key = _NO_KEY
    caller: Caller = ANYONE

    @classmethod
    def of(
        cls, catalog: Catalog, control: ModelControl, settings: ApiSettings, loading: LoadSettings
    ) -> Self:
        memory = ClientMemory(is_allowed=settings.allows_client_shm)
        return cls(
            catalog,
            control,
            settings,
            memory,
            loading.tracer,
            loading.custom_metrics,
            ResponseStore(settings.response_store_s),
            ResumableStreams(settings.stream_resume_s),
            StreamProcesses(settings.stream_processes),
        )

    def seen_by(self, key: Key, tenant: bytes | None, deadline: bytes | None) -> Self:
        """For a key, and the values of those two headers."""
        caller = with_headers(key.caller, tenant, deadline)
        memory = self.memory.seen_by(caller.tenant, has_right=Right.SHARED_MEMORY in key.rights)
        catalog = self.catalog.seen_by(caller)
        return replace(self, catalog=catalog, memory=memory, key=key, caller=caller)

    def within(self, span: Span | None) -> Self:
        """For the one request that has this root."""
        if span is None:
            return self
        if self.caller.key_name:
            span.attributes[KEY] = self.caller.key_name
        return replace(self, caller=msgspec.structs.replace(self.caller, span=span))

    def language_model(self, name: str) -> LanguageModel:
        """The one with this name's tokenizer: for an adapter, its base."""
        adapted = self.catalog.adapted(name)
        return self.catalog.language_model(name) if adapted is None else adapted.base
