"""Where a repository is in object storage, in Triton's spellings."""

import re
from dataclasses import dataclass
from typing import Self

from headrace.core.errors import OperatorError, quoted

_SCHEME = re.compile(r"[A-Za-z]\w*(?=://)")
_PLACE = r"/*(?P<bucket>[\w.$-]+)(?P<prefix>/.*)?"
_HOST = r"(?:[\w.-]+|\[[\da-fA-F:]+\])"
# Each scheme's provider, its pattern, and how to write it.
_FORMS = {
    "s3": (
        "s3",
        rf"(?:(?P<endpoint>https?://{_HOST}(?::\d+)?|{_HOST}:\d+)/)?{_PLACE}",
        "s3://BUCKET/PATH, s3://HOST:PORT/BUCKET/PATH or s3://https://HOST:PORT/BUCKET/PATH",
    ),
    "gs": ("gs", _PLACE, "gs://BUCKET/PATH"),
    "as": (
        "as",
        rf"(?P<account>\w+)(?:\.blob\.core\.windows\.net)?/{_PLACE}",
        "as://ACCOUNT/CONTAINER/PATH",
    ),
    "az": ("as", _PLACE, "az://CONTAINER/PATH"),
}


def is_remote(given: str) -> bool:
    return _SCHEME.match(given) is not None


@dataclass(frozen=True)
class Address:
    url: str
    provider: str
    """s3, gs or as."""

    bucket: str
    prefix: str
    endpoint: str = ""
    account: str = ""

    @classmethod
    def parse(cls, given: str) -> Self:
        scheme, _, rest = given.partition("://")
        # Before anything quotes it.
        if "?" in rest or re.match(r"(https?://)?([^/]*|[^/]*:(?!\d+/|//).*)@", rest):
            raise OperatorError(
                "a repository's address cannot hold credentials or a query: "
                "give credentials in the provider's variables"
            )
        if scheme not in _FORMS:
            raise OperatorError(
                f"a repository cannot be at {scheme}://: give a folder, s3://, gs://, as:// or az://"
            )
        provider, pattern, usage = _FORMS[scheme]
        match = re.fullmatch(pattern, rest, re.ASCII)
        if match is None or not rest.isprintable() or {".", ".."} & {*rest.split("/")}:
            raise OperatorError(f"{quoted(given)} is not a repository's address: write {usage}")
        parts = match.groupdict("")
        endpoint = parts.get("endpoint", "")
        return cls(
            given.rstrip("/"),
            provider,
            parts["bucket"],
            "/".join(filter(None, parts["prefix"].split("/"))),
            endpoint if "://" in endpoint or not endpoint else f"http://{endpoint}",
            parts.get("account", ""),
        )
