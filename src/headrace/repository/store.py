"""The repositories in which the server finds its models: folders, and mirrors of object storage."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.core.redaction import for_client
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.reading import (
    Choose,
    Reading,
    chosen_versions,
    config_path,
    model_folders,
    read_model,
)
from headrace.repository.remote.address import is_remote
from headrace.repository.remote.mirror import Mirror, Need
from headrace.repository.remote.opening import open_mirrors
from headrace.repository.stamps import Stamp, stamp_of
from headrace.repository.upload import UPLOAD_FOLDER

log = logging.getLogger(__name__)


class Store:
    """Its plain methods read the disk, and may run on any thread. Only the others reach a bucket.

    A model in a bucket gets another folder each time that its objects change.
    """

    def __init__(
        self,
        repositories: Sequence[str],
        config_name: str = "",
        cache: Path | None = None,
        settle_s: float = 0,
    ) -> None:
        local = [Path(each) for each in repositories if not is_remote(each)]
        self._repositories = list({each.resolve(): each for each in local}.values())
        self._mirrors = open_mirrors([*filter(is_remote, repositories)], cache, settle_s)
        self._config_name = config_name
        self._strays: set[Path] = set()
        self.addresses = [
            *(str(each.resolve()) for each in self._repositories),
            *(each.url for each in self._mirrors),
        ]

    async def look(self, need: Need = "nothing") -> None:
        """Lists the buckets, for `scan`. Raises OperatorError if one cannot meet the need."""
        await asyncio.gather(*(each.look(need) for each in self._mirrors))

    async def look_for(self, name: str, *, is_serving: bool) -> None:
        """Before a load that was asked for. The cache will do, but not to renew what serves."""
        folders = await asyncio.to_thread(self.folders_of, name) if self._mirrors else None
        if not folders:
            await self.look("news")
        elif mirror := self._mirror_of(folders):
            await mirror.look("news" if is_serving else "nothing")

    def scan(self, *, may_be_empty: bool = True) -> dict[str, list[Path]]:
        """The folders of each name. Raises OperatorError if a local repository cannot be read."""
        found: dict[str, list[Path]] = {}
        local = (model_folders(each, self._note_stray) for each in self._repositories)
        for folders in (*local, *(each.folders() for each in self._mirrors)):
            for folder in folders:
                found.setdefault(folder.name, []).append(folder)
        if not found and not may_be_empty:
            places = " or ".join(self.addresses)
            raise OperatorError(
                f"the repository holds no model: expected MODEL/VERSION/ in {places}, with a "
                "checkpoint or a file such as model.onnx, model.py or model.json, where VERSION "
                "is a number"
            )
        return found

    def folders_of(self, name: str) -> list[Path]:
        """As `scan` has them, with no look into any other model's."""
        local = (model_folders(each, self._note_stray, name) for each in self._repositories)
        found = (*local, *(each.folders() for each in self._mirrors))
        return [folder for folders in found for folder in folders if folder.name == name]

    def fetched(
        self,
        folders: Sequence[Path],
        override: ConfigFile | None = None,
        choose: Choose | None = None,
    ) -> AbstractAsyncContextManager[None]:
        """Within it, the model has the files that `read` needs. Raises OperatorError."""

        def versions_in(folder: Path) -> list[str]:
            try:
                file = override or ConfigFile.read(config_path(folder, self._config_name))
                return [each.name for each in chosen_versions(folder, file, choose)]
            except OperatorError:
                return []  # `read` tells of it

        mirror = self._mirror_of(folders)
        return mirror.fetched(folders[0], versions_in) if mirror else contextlib.nullcontext()

    def kept(self, folders: Sequence[Path]) -> AbstractAsyncContextManager[None]:
        """Entered within `fetched`, it keeps those files for longer."""
        mirror = self._mirror_of(folders)
        return mirror.kept(folders[0]) if mirror else contextlib.nullcontext()

    async def note_loaded(self, folders: Sequence[Path]) -> None:
        if mirror := self._mirror_of(folders):
            await mirror.note_loaded(folders[0])

    def stamp(self, folders: Sequence[Path]) -> Stamp:
        is_copy = self._mirror_of(folders) is not None
        return stamp_of(folders[0], is_copy=is_copy) if folders else Stamp(0, {})

    def read(
        self,
        name: str,
        folders: Sequence[Path],
        override: ConfigFile | None = None,
        choose: Choose | None = None,
    ) -> Reading:
        if not folders:
            return Reading(faults=[f"no repository has a model {quoted(name)}: correct its name"])
        if len(folders) > 1:
            places = self.as_given(" and ".join(map(str, folders)))
            return Reading(faults=[f"{places} have the same name: rename or remove one"])
        is_upload = not (folders[0].parent in self._repositories or self._mirror_of(folders))
        reading = read_model(
            folders[0], self._config_name, override, is_upload=is_upload, choose=choose
        )
        reading.faults = [*map(self.as_given, reading.faults)]
        return reading

    async def read_all(self, wanted: Sequence[str], *, may_be_empty: bool) -> dict[str, Reading]:
        """For a command that starts no model. `*` stands for all."""
        await self.look("news")
        folders, readings = self.scan(may_be_empty=may_be_empty), {}
        for name in folders if "*" in wanted else wanted:
            try:
                async with self.fetched(folders.get(name, [])):
                    readings[name] = self.read(name, folders.get(name, []))
            except OperatorError as error:
                readings[name] = Reading(faults=[str(error)])
        return readings

    def as_given(self, message: str) -> str:
        """For the operator: a file in the cache is named by its object's address."""
        for mirror in self._mirrors:
            message = mirror.with_addresses(message)
        return message

    def without_paths(self, message: str) -> str:
        """For a client: paths start at the model's folder."""
        message = self.as_given(message)
        # The longest first, as one may end or begin with another.
        for root in sorted({*self.addresses, *map(str, self._repositories)}, key=len, reverse=True):
            message = message.replace(f"{root}/", "").replace(f" {root}:", ":")
        return for_client(UPLOAD_FOLDER.sub("", message))

    def _mirror_of(self, folders: Sequence[Path]) -> Mirror | None:
        if len(folders) != 1:
            return None
        return next((each for each in self._mirrors if folders[0].is_relative_to(each.root)), None)

    def _note_stray(self, folder: Path) -> None:
        if folder not in self._strays:
            self._strays.add(folder)
            log.warning("%s: passed over, having no config.pbtxt and no version folder", folder)
