"""The keys that are in force, and what each may do."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headrace.access.key_file import KeyEntry, digest_of, read_keys
from headrace.access.rates import Allowance
from headrace.access.rights import GRANTS, Right
from headrace.core.caller import ANYONE, Caller
from headrace.core.errors import ForbiddenError, OperatorError, UnauthenticatedError

log = logging.getLogger(__name__)

_POLL_S = 0.25
_OF_A_CLIENT = GRANTS["inference"] | GRANTS["shared_memory"]


@dataclass(frozen=True, slots=True, eq=False)
class Key:
    rights: frozenset[Right]
    caller: Caller = ANYONE
    tenant: str = ""
    """Only a key of the file has one."""

    requests: Allowance | None = None
    tokens: Allowance | None = None

    def count_request(self) -> None:
        if self.tokens is not None:
            self.tokens.check()
        if self.requests is not None:
            self.requests.check()
            self.requests.charge(1)

    def rate_headers(self) -> list[tuple[bytes, bytes]]:
        return [line for each in (self.requests, self.tokens) if each for line in each.headers()]


class Keys:
    def __init__(
        self, api_key: str | None = None, admin_key: str | None = None, file: Path | None = None
    ) -> None:
        self.is_open = api_key is None and file is None
        """Inference needs no key."""
        self._file = file
        self._has_admin = admin_key is not None or file is not None
        rights = _OF_A_CLIENT if self.is_open else frozenset()
        self.keyless = Key(rights if self._has_admin or not rights else rights | {Right.CONTROL})
        """For a request with no key that is known."""
        self._of_flags: dict[str, Key] = {}
        for flag, text, own in (
            ("--api-key", api_key, _OF_A_CLIENT),
            ("--admin-key", admin_key, GRANTS["admin"]),
        ):
            if text is not None:
                digest = _digest_of_flag(flag, text)
                others = self._of_flags.get(digest, self.keyless).rights
                self._of_flags[digest] = Key(own | others, Caller(flag))
        self._by_digest = self._of_flags
        self.in_force = {self.keyless, *self._of_flags.values()}
        """A connection may go on with the key that it has shown, for as long as that is here."""
        self._stamp = self._stamp_now()
        if file is not None:
            self._take(read_keys(file))

    def find(self, authorization: bytes | None) -> Key:
        """By its digest, so the time taken tells nothing of any key."""
        if not (authorization and self._by_digest):
            return self.keyless
        scheme, _, shown = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return self.keyless
        return self._by_digest.get(digest_of(shown.strip()), self.keyless)

    def require(self, right: Right, authorization: bytes | None) -> Key:
        key = self.find(authorization)
        if right in key.rights or right is Right.NONE:
            return key
        if right in (Right.CONTROL, Right.ADMIN) and not self._has_admin:
            raise ForbiddenError("Administration is off: start the server with --admin-key.")
        if key.tenant:
            name = next(name for name, rights in GRANTS.items() if right in rights)
            raise ForbiddenError(f"This key does not have the right {name!r}.")
        if (authorization or b"").partition(b" ")[0].lower() != b"bearer":
            raise UnauthenticatedError("Send the API key as 'Authorization: Bearer KEY'.")
        raise UnauthenticatedError("The API key is not correct.")

    @contextlib.contextmanager
    def following_the_file(self) -> Iterator[None]:
        """On a thread, so that neither a slow disk nor a long file holds up requests."""
        stop = threading.Event()
        if self._file is not None:
            threading.Thread(target=self._follow, args=(self._file, stop), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _follow(self, file: Path, stop: threading.Event) -> None:
        while not stop.wait(_POLL_S):
            if (stamp := self._stamp_now()) == self._stamp:
                continue
            self._stamp = stamp
            try:
                self._take(entries := read_keys(file))
                log.info("%s has changed: keys in force: %d", file, len(entries))
            except OperatorError as error:
                log.error("the keys stay as they were: %s", error)

    def _stamp_now(self) -> object:
        with contextlib.suppress(OSError):
            if status := self._file and self._file.stat():
                return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def _take(self, entries: dict[str, KeyEntry]) -> None:
        before = {key.caller.key_name: key for key in self._by_digest.values()}
        self._by_digest = self._of_flags | {
            entry.sha256: _key(name, entry, before.get(name, self.keyless))
            for name, entry in entries.items()
        }
        self.in_force = {self.keyless, *self._by_digest.values()}


def _key(name: str, entry: KeyEntry, before: Key) -> Key:
    tenant = entry.tenant or name
    tokens = _allowance("tokens", entry.tokens_per_minute, before.tokens)
    # No header can hold a line break, so none can name this tenant.
    caller = Caller(
        key_name=name,
        tenant=f"{tenant}\n",
        share=f"{tenant}\n",
        limits=() if entry.models is None else (entry.models,),
        priority=entry.priority,
        accounts=(tokens,) if tokens else (),
    )
    rights = frozenset(right for each in entry.rights for right in GRANTS[each])
    requests = _allowance("requests", entry.requests_per_minute, before.requests)
    return Key(rights, caller, tenant, requests, tokens)


def _allowance(unit: str, per_minute: int | None, before: Allowance | None) -> Allowance | None:
    """What has been used outlasts a reload."""
    if per_minute is None:
        return None
    allowance = before or Allowance(unit, per_minute)
    allowance.per_minute = per_minute
    return allowance


def _digest_of_flag(flag: str, key: str) -> str:
    if not key or not all("!" <= character <= "~" for character in key):
        raise OperatorError(f"{flag} must be one or more ASCII characters, with no spaces")
    return digest_of(key.encode())
