"""The flags that say where the models are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.flags import flag, variable_of
from headrace.core.errors import OperatorError
from headrace.repository.remote.address import is_remote

_NAMES = ("model-repository", "model-store")
# Colons part a variable's repositories, but for those inside an address.
_REPOSITORY = re.compile(
    r"(?:\w+://(?:https?://)?(?:[^/@]*@)?(?:(?:[^/:]*|\[[^/]*\]):\d+/)?)?[^:]+"
)


@dataclass(frozen=True)
class RepositoryFlags:
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A hub name or a checkpoint's folder.")
    ] = None
    model_repository: Annotated[
        list[str] | None,
        flag(_NAMES[0], "A folder, s3://, gs:// or as://. Repeatable.", _NAMES[1], metavar="DIR"),
    ] = None
    repository_cache: Annotated[
        Path | None, flag("repository-cache", "Keep object storage's models there.", metavar="DIR")
    ] = None

    @property
    def repositories(self) -> list[str]:
        given = list(self.model_repository or ())
        for text in (os.environ.get(variable_of(name), "") for name in _NAMES):
            # The parser has split it at its spaces.
            if given and given == text.split():
                return _REPOSITORY.findall(text)
        return given

    @property
    def absolute_repositories(self) -> list[str]:
        return [
            each if is_remote(each) else str(Path(each).absolute()) for each in self.repositories
        ]

    def require_one(self) -> None:
        if (self.model is None) == (not self.model_repository):
            raise OperatorError(
                "give either MODEL, a hub name or a folder, or --model-repository DIR"
            )
