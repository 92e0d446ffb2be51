"""What the gate remembers of its callers."""

import weakref
from unittest.mock import Mock

from headrace.access.key_file import add_key, digest_of, remove_key
from headrace.access.keys import Keys
from headrace.access.rights import RUN
from headrace.api.gate import Gate
from headrace.api.services import Services
from headrace.api.settings import ApiSettings
from headrace.repository.catalog import Catalog
from tests.server.running_server import eventually


def test_nothing_is_kept_for_a_revoked_key(tmp_path):
    file = tmp_path / "keys.toml"
    for name in ("stays", "goes"):
        add_key(file, name, {"sha256": digest_of(name.encode())})
    keys = Keys(file=file)
    gate = Gate(Services.of(Catalog(), Mock(), ApiSettings(keys), Mock()))

    def admit(name):
        return gate.admit(RUN, {b"authorization": f"Bearer {name}".encode()}.get)

    kept = weakref.ref(admit("goes").memory)
    assert admit("goes").memory is kept()
    with keys.following_the_file():
        remove_key(file, "goes")
        eventually(lambda: admit("stays") and kept() is None)
