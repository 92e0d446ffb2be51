"""A port's certificate, and whose certificates it asks of clients."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from headrace.core.errors import OperatorError


class PemFile(NamedTuple):
    flag: str
    path: Path

    def __str__(self) -> str:
        return f"{self.flag} {self.path}"


@dataclass(frozen=True)
class Tls:
    cert: PemFile
    key: PemFile | None = None
    """None if it is in the certificate's file."""

    client_ca: PemFile | None = None
    client_check: ssl.VerifyMode = ssl.CERT_NONE

    def __post_init__(self) -> None:
        self.context("h2")

    def context(self, protocol: str) -> ssl.SSLContext:
        # Not the default context, which could trust the system's authorities to vouch for clients.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols([protocol])
        _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.cert)
        key = self.key or self.cert

        def refuse_password() -> NoReturn:
            raise OperatorError(f"cannot use {key}: the key is encrypted")

        try:
            context.load_cert_chain(self.cert.path, key.path, refuse_password)
        except ssl.SSLError as error:
            cause = (error.reason or "it holds no private key in PEM form").replace("_", " ")
            raise OperatorError(f"cannot use {key} as the key of {self.cert}: {cause}") from None
        except OSError as error:
            raise OperatorError(f"cannot read {key}: {error.strerror}") from None
        if self.client_ca is not None:
            _trust(context, self.client_ca)
        context.verify_mode = self.client_check
        return context


def _trust(context: ssl.SSLContext, file: PemFile) -> None:
    try:
        context.load_verify_locations(file.path)
    except ssl.SSLError:
        raise OperatorError(f"cannot use {file}: it holds no certificate in PEM form") from None
    except OSError as error:
        raise OperatorError(f"cannot read {file}: {error.strerror}") from None
