"""/v1/models."""

from dataclasses import dataclass

from fastapi import APIRouter

from headrace.api.cold_rules import Reader
from headrace.repository.catalog import Catalog
from headrace.repository.encoder_calls import embeds_or_ranks
from headrace.repository.language.model import LanguageModel


@dataclass
class Model:
    id: str
    created: int
    max_model_len: int | None
    """A pipeline or an encoder has none of its own, and nor has an LLM before its first worker."""

    parent: str | None
    """An adapter's base."""

    object: str = "model"
    owned_by: str = "headrace"


@dataclass
class ModelList:
    data: list[Model]
    object: str = "list"


def _is_encoder(catalog: Catalog, name: str) -> bool:
    entry = catalog.entries.get(name)
    return bool(entry and entry.latest and embeds_or_ranks(entry.latest.signature))


def _describe(catalog: Catalog, name: str) -> Model:
    if _is_encoder(catalog, name):
        return Model(name, catalog.created_at, None, None)
    adapted = catalog.adapted(name)
    model = catalog.text_generator(name) if adapted is None else adapted.base
    limit = model.description.max_model_len if isinstance(model, LanguageModel) else 0
    return Model(name, catalog.created_at, limit or None, adapted.base_name if adapted else None)


def model_routes() -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models", summary="List the loaded models")
    async def list_models(services: Reader) -> ModelList:
        catalog = services.catalog
        encoders = [name for name in catalog.entries if _is_encoder(catalog, name)]
        # Clients that are given no name take the first, so those that can chat come first.
        names = dict.fromkeys([*catalog.text_model_names, *encoders])
        return ModelList([_describe(catalog, name) for name in names])

    @router.get("/v1/models/{model:path}", summary="Describe a model")
    async def get_model(services: Reader, model: str) -> Model:
        return _describe(services.catalog, model)

    return router
