"""Makes words that are not the server's own, such as a model's exception, fit for a client."""

import os
import re

_MAX_CHARACTERS = 8000
_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)S?(?:_|$)", re.IGNORECASE)
_SHORTEST_SECRET = 8
_SECRETS = [
    value
    for name, value in os.environ.items()
    if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
]

# Python's and TorchScript's, up to the error that they lead to; then that of torch's C++.
_STACK = re.compile(
    r'(?:Traceback [^\n(]{0,60}\(most recent call last\)|File "[^"\n]{1,500}", line \d+, in )'
    r"(?:.*(?<![\w.])(?=[\w.]{0,200}(?:Error|Exception): )|.*)|Exception raised from .*",
    re.DOTALL,
)
# Only what starts at one of this machine's own folders: "/v2/models" is no path.
_ROOTS = "|".join(map(re.escape, os.listdir("/")))  # noqa: PTH208
_PATH = re.compile(
    rf"""(?<=['"])/(?:{_ROOTS})/[^'"\n]*(?=['"])"""
    rf"""|(?:(?<![\w/.])|(?<=file://)|(?<=ipc://)|(?<=unix://))/(?:{_ROOTS})/[^\s'",:;)\]]*"""
)


def for_client(text: str) -> str:
    """With no stack trace, none of the environment's secrets, and of a path only a file's name."""
    for secret in _SECRETS:
        text = text.replace(secret, "<hidden>")
    return _PATH.sub(_file_name, _STACK.sub("", text[:_MAX_CHARACTERS]))


def _file_name(path: re.Match[str]) -> str:
    name = path[0].rpartition("/")[2]
    return name if re.fullmatch(r"[\w-]+\.[A-Za-z]\w*", name) else "<path>"
