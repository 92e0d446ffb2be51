import pytest

from tests.surface import pin


@pytest.fixture(scope="module")
def current():
    return pin.current()


def test_nothing_public_is_removed_or_changed(current):
    if lost := sorted(pin.pinned() - current):
        advice = (
            "This is a BREAK of the public surface, which has lost or changed what follows. "
            f"Put it back; or, only if no release has it, delete its line from {pin.FILE.name}."
        )
        pytest.fail("\n".join([advice, *lost]), pytrace=False)


def test_nothing_becomes_public_by_accident(current):
    if new := sorted(current - pin.pinned()):
        advice = "The public surface has grown. If that is meant, run: python -m tests.surface.pin"
        pytest.fail("\n".join([advice, *new]), pytrace=False)
