import pytest

from tests.server.text.scripted import scripted_server


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """The real server before a scripted engine, for answers that a random model never gives."""
    with scripted_server(tmp_path_factory.mktemp("scripted")) as server:
        yield server
