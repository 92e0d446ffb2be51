"""The repositories in which the server finds its models."""

import logging
from collections.abc import Sequence
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.core.redaction import for_client
from headrace.repository.layout import Reading, model_folders, read_model
from headrace.repository.model_config import ConfigFile
from headrace.repository.upload import UPLOAD_FOLDER

log = logging.getLogger(__name__)


class Store:
    """Its methods read the disk, and may run on any thread."""

    def __init__(self, repositories: Sequence[Path], config_name: str = "") -> None:
        self._repositories = list({each.resolve(): each for each in repositories}.values())
        self._config_name = config_name
        self._strays: set[Path] = set()

    def scan(self, *, may_be_empty: bool = True) -> dict[str, list[Path]]:
        """The folders of each name. Raises OperatorError if a repository cannot be read."""
        found: dict[str, list[Path]] = {}
        for repository in self._repositories:
            for folder in model_folders(repository, self._note_stray):
                found.setdefault(folder.name, []).append(folder)
        if not found and not may_be_empty:
            raise OperatorError(
                "the repository holds no model: expected MODEL/VERSION/ with a checkpoint or a "
                "file such as model.onnx, model.py or model.json, where VERSION is a number"
            )
        return found

    def read(
        self, name: str, folders: Sequence[Path], override: ConfigFile | None = None
    ) -> Reading:
        if not folders:
            return Reading(faults=[f"no repository has a model {quoted(name)}: correct its name"])
        if len(folders) > 1:
            places = " and ".join(map(str, folders))
            return Reading(faults=[f"{places} have the same name: rename or remove one"])
        is_upload = folders[0].parent not in self._repositories
        return read_model(folders[0], self._config_name, override, is_upload=is_upload)

    def without_paths(self, message: str) -> str:
        """For a client: paths start at the model's folder."""
        roots = {str(path) for each in self._repositories for path in (each, each.resolve())}
        # The longest first, as one may end or begin with another.
        for root in sorted(roots, key=len, reverse=True):
            message = message.replace(f"{root}/", "").replace(f" {root}:", ":")
        return for_client(UPLOAD_FOLDER.sub("", message))

    def _note_stray(self, folder: Path) -> None:
        if folder not in self._strays:
            self._strays.add(folder)
            log.warning("%s: passed over, having no config.pbtxt and no version folder", folder)
