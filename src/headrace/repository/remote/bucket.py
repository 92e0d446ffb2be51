"""Lists and reads a repository's objects, through obstore. No call holds a thread."""

import re
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from headrace.core.errors import OperatorError, quoted
from headrace.repository.remote.address import Address
from headrace.repository.remote.credentials import Access
from headrace.repository.remote.listing import Object

CHANGED = "its objects changed during the download"

_MAX_OBJECTS = 200_000
_CHUNK_BYTES = 1 << 20
_OPTIONS: dict[str, Any] = {
    # A download may take any time, as long as bytes come.
    "client_options": {
        "allow_http": True,
        "connect_timeout": "5s",
        "read_timeout": "10s",
        "timeout": "1year",
    },
    "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
}
# obstore's own words quote the URL and the answer, which can hold a signature or a key's id.
_CAUSES = {
    r"(?:Path|path) \"([^\"\n]{1,200})\"(?::| contained)": "the key {!r} is no path: remove it",
    r"(?is)token request|TokenRequest": "it cannot get credentials: give them, or check them",
    r"(?s)status code: (\d{3}[A-Za-z ]*).*?<Code>(\w{1,60})</Code>": "the store answers {} ({})",
    r"status code: (\d{3}[A-Za-z ]*)": "the store answers {}",
    r"redirect without LOCATION": "the bucket is in another region: set AWS_DEFAULT_REGION",
    r"InvalidCertificate\(\s*(\w+)": "its certificate is not accepted ({}): see SSL_CERT_FILE",
    r"InvalidMessage": "it does not speak TLS",
    r"dns error": "its host's name is not found",
    r"ConnectionRefused": "the connection is refused",
    r"Timeout|TimedOut": "it does not answer",
    r"HttpError": "the connection failed",
    r"InvalidAccessKey": "the account's key is not Base64",
    r"OpenCredentials": "the credentials' file cannot be opened",
    r"Credential": "the credentials' file is not a service account's key or a user's",
    r"Invalid\w*Response": "the answer is not an object store's",
}


class Bucket:
    """Its methods raise OperatorError, with the bare cause."""

    def __init__(self, address: Address, access: Access) -> None:
        try:
            from obstore import exceptions, store
        except ImportError:
            raise OperatorError(
                f"{address.url} needs obstore: in Headrace's folder, run pip install '.[storage]'"
            ) from None
        self._errors = (exceptions.BaseError, OSError, ValueError)
        self._if_changed = (exceptions.PreconditionError, FileNotFoundError)
        kind: Any = {"s3": store.S3Store, "gs": store.GCSStore, "as": store.AzureStore}
        try:
            self._store = kind[address.provider](
                address.bucket,
                prefix=address.prefix or None,
                config=access.config,
                credential_provider=access.keys.copy if access.keys else None,
                **_OPTIONS,
            )
        except self._errors as error:
            raise OperatorError(f"cannot use {address.url}: {_cause(error)}") from None

    async def objects(self, folder: str | None = None) -> list[Object]:
        found: list[Object] = []
        try:
            async for page in self._store.list(folder, chunk_size=1000):
                found += (Object(each["path"], each["size"], each["e_tag"] or "") for each in page)
                if len(found) > _MAX_OBJECTS:
                    raise OperatorError(f"it has over {_MAX_OBJECTS:,} objects: give a deeper path")
        except self._errors as error:
            raise OperatorError(_cause(error)) from None
        return found

    async def read(self, wanted: Object) -> AsyncIterator[bytes]:
        """Every byte of it as it was listed. A read that is cut goes on, while it gets further."""
        done = 0
        while done < wanted.size_bytes:
            before = done
            options = {"if_match": wanted.tag or None} | (
                {"range": {"offset": done}} if done else {}
            )
            try:
                result = await self._store.get_async(wanted.key, options=options)
                # Not every store honours If-Match, and Azure quotes a tag only here.
                found = result.meta["size"], (result.meta["e_tag"] or "").strip('"')
                if found != (wanted.size_bytes, wanted.tag.strip('"')):
                    raise OperatorError(CHANGED)
                async for chunk in result.stream(_CHUNK_BYTES):
                    done += len(chunk)
                    yield chunk
            except self._if_changed:
                raise OperatorError(CHANGED) from None
            except self._errors as error:
                if done == before:
                    raise OperatorError(f"{quoted(wanted.path)}: {_cause(error)}") from None
            if done == before or done > wanted.size_bytes:
                raise OperatorError(f"{quoted(wanted.path)}: it does not have its listed size")


def _cause(error: Exception) -> str:
    for pattern, words in _CAUSES.items():
        if match := re.search(pattern, str(error)):
            return words.format(*match.groups())
    return f"the request failed ({type(error).__name__})"
