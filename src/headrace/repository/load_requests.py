"""Requests to load and unload a model, from a client or from another model."""

from collections.abc import Mapping
from typing import Protocol

from headrace.core import json_body
from headrace.core.config_json import config_from_json
from headrace.core.errors import InvalidRequestError, OperatorError, quoted
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.store import Store


class _Control(Protocol):
    store: Store

    async def load(
        self, name: str, override: ConfigFile | None, files: Mapping[str, bytes] | None
    ) -> None: ...

    async def unload(self, name: str, *, with_steps: bool) -> None: ...


class LoadRequests:
    def __init__(self, control: _Control, *, is_allowed: bool) -> None:
        self._control = control
        self._is_allowed = is_allowed

    async def load(self, name: str, config: str | None, files: dict[str, bytes]) -> None:
        self._check_allowed()
        if files and config is None:
            raise InvalidRequestError("Files must come with the parameter 'config', if only as {}.")
        try:
            override = None
            if config is not None:
                document = json_body.parse_object(config.encode(), "The parameter 'config'")
                override = ConfigFile(config_from_json(document), "the parameter 'config'")
            await self._control.load(name, override, files)
        except OperatorError as error:
            reason = self._control.store.without_paths(str(error))
            raise InvalidRequestError(
                f"The model {quoted(name)} failed to load: {reason}"
            ) from None

    async def unload(self, name: str, *, with_steps: bool) -> None:
        self._check_allowed()
        await self._control.unload(name, with_steps=with_steps)

    def _check_allowed(self) -> None:
        if not self._is_allowed:
            raise InvalidRequestError(
                "Models are loaded and unloaded on request only with --model-control-mode explicit."
            )
