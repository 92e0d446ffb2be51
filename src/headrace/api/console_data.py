"""What the console shows, as one key may see it. Counts only rise: the page works out the rates."""

import dataclasses
import itertools
from collections.abc import Iterator
from operator import itemgetter

from headrace import __version__
from headrace.access.keys import Key
from headrace.access.rights import Right
from headrace.api.services import Services
from headrace.api.v2.descriptions import Document, known_index
from headrace.fleet.replica import Replica
from headrace.repository.catalog import Catalog, Entry
from headrace.repository.language.adapter_names import adapters_of
from headrace.repository.served import ServedModel
from headrace.repository.text_tensors.pipeline import why_not_text
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel


def key(shown: Key) -> Document:
    """One that is not known has no name, and the rights of having none."""
    return {"name": shown.caller.key_name, "rights": [each.name.lower() for each in shown.rights]}


async def models(services: Services) -> Document:
    catalog, rows = services.catalog, await known_index(services, only_ready=False)
    versions = {
        name: [row for row in group if "state" in row]
        for name, group in itertools.groupby(rows, itemgetter("name"))
    }
    # The index lacks a model that is given by its name, until its load begins.
    names = sorted({*versions, *filter(str.isprintable, catalog.entries)})
    return {
        "version": __version__,
        "state": "ready" if catalog.is_ready else "unready",
        "models": [_model(services, name, versions.get(name, [])) for name in names],
    }


def load(catalog: Catalog) -> list[Document]:
    """A model's parts are an LLM's workers, or a tensor model's versions."""
    return [
        {
            "name": name,
            "queued": sum(model.stats.read_pending() for model in entry.serving.values()),
            "parts": [part for each in entry.serving.values() for part in _parts(each)],
        }
        for name, entry in catalog.entries.items()
        if entry.serving
    ]


def _model(services: Services, name: str, versions: list[Document]) -> Document:
    entry = services.catalog.entries.get(name) or Entry()
    document = {"name": name, "versions": versions, "loading": entry.is_loading}
    document["rolls_out"] = name in services.control.rollouts.of
    if (model := entry.latest) is None:
        return document
    document["backend"] = model.config.backend or model.config.platform
    if entry.failure and Right.CONTROL in services.key.rights:
        # The index says nothing of a load that failed to replace a version.
        document["failure"] = services.control.store.without_paths(entry.failure)
    if isinstance(model, ServedLanguageModel):
        adapters = (each.full_name for each in adapters_of({name: model.language}))
        document["adapters"] = list(filter(services.caller.may_call, adapters))
        document["context"] = model.language.description.max_model_len
        document["text"] = "chat" if model.language.can_chat else "completion"
    elif why_not_text(model.signature) is None:
        document["text"] = "chat" if "messages" in model.signature.inputs else "completion"
    return document


def _parts(model: ServedModel) -> Iterator[Document]:
    if isinstance(model, ServedLanguageModel):
        yield from (_worker(model.version, each) for each in model.language.replicas.everyone)
        return
    stats = model.stats
    counts = {
        "requests": stats.successes,
        "request_s": stats.success_ns / 1e9,
        "failures": sum(stats.failures.values()),
        "batched": stats.compute.count,
        "queue_s": stats.queue_ns / 1e9,
        "batches": stats.executions,
        "rows": stats.inferences,
    }
    yield {"version": model.version, "counts": counts, "levels": {"waiting": stats.read_pending()}}


def _worker(version: int, replica: Replica) -> Document:
    document: Document = {
        "version": version,
        "worker": replica.name,
        "engine": replica.engine,
        "role": replica.role,
        "state": replica.state,
    }
    if (worker := replica.worker) is not None:
        document["counts"] = dataclasses.asdict(worker.work)
        document["levels"] = {
            "running": worker.reported.running,
            "waiting": worker.reported.waiting,
            "used_blocks": worker.reported.used_blocks,
            "blocks": worker.total_blocks,
        }
    return document
