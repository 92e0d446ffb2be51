"""The flags of OpenAI's and Anthropic's routes."""

import dataclasses
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from headrace.cli.flags import flag
from headrace.core.errors import OperatorError, quoted

if TYPE_CHECKING:
    from headrace.api.settings import ApiSettings

_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?", re.ASCII)


@dataclasses.dataclass(frozen=True)
class ApiFlags:
    allowed_media_domains: Annotated[
        list[str] | None,
        flag("allowed-media-domains", "Images may be fetched from it.", metavar="HOST[:PORT],..."),
    ] = None
    lora_directory: Annotated[
        list[Path] | None,
        flag("lora-directory", "Adapters may be loaded from within it. Repeatable.", metavar="DIR"),
    ] = None
    stream_resume_secs: Annotated[
        float,
        flag("stream-resume-secs", "How long a resumable stream waits.", min=0, max=3600),
    ] = 30
    response_store_secs: Annotated[
        float,
        flag("response-store-secs", "How long /v1/responses keeps an answer.", min=0, max=10**9),
    ] = 3600

    def applied_to(self, settings: "ApiSettings") -> "ApiSettings":
        hosts = " ".join(self.allowed_media_domains or ()).lower().replace(",", " ").split()
        for host in hosts:
            if not _HOST.fullmatch(host):
                raise OperatorError(
                    f"--allowed-media-domains takes HOST or HOST:PORT, not {quoted(host)}"
                )
        return dataclasses.replace(
            settings,
            adapter_directories=tuple(
                Path(os.path.normpath(each.absolute())) for each in self.lora_directory or ()
            ),
            media_hosts=frozenset(hosts),
            stream_resume_s=self.stream_resume_secs,
            response_store_s=self.response_store_secs,
        )
