"""The flags of the front ends: TLS, web pages, and OpenAI's and Anthropic's routes."""

import dataclasses
import os
import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from headrace.access.tls import PemFile, Tls
from headrace.cli.flags import flag
from headrace.core.errors import OperatorError, quoted

if TYPE_CHECKING:
    from headrace.api.settings import ApiSettings

_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?", re.ASCII)
_ORIGIN = re.compile(rf"\*|[a-z][a-z0-9+.-]*://{_HOST.pattern}", re.ASCII)
# Between origins: commas, or the marks of a JSON list, which is vLLM's form.
_BETWEEN_ORIGINS = re.compile(r'\[\s*["\]]|"\s*\]|[\s,"]')


@dataclasses.dataclass(frozen=True)
class ApiFlags:
    ssl_certfile: Annotated[
        Path | None, flag("ssl-certfile", "Every port speaks TLS, with this.", metavar="PEM")
    ] = None
    ssl_keyfile: Annotated[
        Path | None, flag("ssl-keyfile", "The certificate's key.", metavar="PEM")
    ] = None
    ssl_ca_certs: Annotated[
        Path | None, flag("ssl-ca-certs", "Clients need a certificate from these.", metavar="PEM")
    ] = None
    ssl_cert_reqs: Annotated[
        int | None,
        flag("ssl-cert-reqs", "A client's is 0 not asked for, 1 optional, 2 needed.", min=0, max=2),
    ] = None
    allowed_origins: Annotated[
        list[str] | None,
        flag("allowed-origins", "Web pages there may use the server.", metavar="ORIGIN,..."),
    ] = None
    allowed_media_domains: Annotated[
        list[str] | None,
        flag("allowed-media-domains", "Images may be fetched from it.", metavar="HOST[:PORT],..."),
    ] = None
    lora_directory: Annotated[
        list[Path] | None,
        flag("lora-directory", "Adapters may be loaded from within it. Repeatable.", metavar="DIR"),
    ] = None
    stream_processes: Annotated[
        int,
        flag("stream-processes", "Further processes that send streamed answers.", min=0, max=64),
    ] = 0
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
            tls=self._tls(),
            allowed_origins=self._origins(),
            adapter_directories=tuple(
                Path(os.path.normpath(each.absolute())) for each in self.lora_directory or ()
            ),
            media_hosts=frozenset(hosts),
            stream_processes=self.stream_processes,
            stream_resume_s=self.stream_resume_secs,
            response_store_s=self.response_store_secs,
        )

    def _tls(self) -> Tls | None:
        cert, key, ca = self.ssl_certfile, self.ssl_keyfile, self.ssl_ca_certs
        if cert is None:
            if key or ca or self.ssl_cert_reqs:
                raise OperatorError("the other --ssl flags need --ssl-certfile")
            return None
        check = self.ssl_cert_reqs
        if check and ca is None:
            raise OperatorError(f"--ssl-cert-reqs {check} needs --ssl-ca-certs")
        if check is None:
            check = ssl.CERT_REQUIRED if ca else ssl.CERT_NONE
        return Tls(
            PemFile("--ssl-certfile", cert),
            PemFile("--ssl-keyfile", key) if key else None,
            PemFile("--ssl-ca-certs", ca) if ca else None,
            ssl.VerifyMode(check),
        )

    def _origins(self) -> frozenset[bytes]:
        origins = set()
        given = " ".join(self.allowed_origins or ()).lower()
        for text in filter(None, _BETWEEN_ORIGINS.split(given)):
            if not _ORIGIN.fullmatch(origin := text.removesuffix("/")):
                raise OperatorError(
                    f"--allowed-origins takes SCHEME://HOST[:PORT] or *, not {quoted(text)}"
                )
            # As a browser writes it.
            origins.add(origin.removesuffix(":443" if origin.startswith("https:") else ":80"))
        return frozenset(each.encode() for each in origins)
