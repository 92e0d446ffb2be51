"""Headrace's folders under the user's home, by the XDG convention."""

import os
from pathlib import Path
from typing import Literal

_UNDER_HOME = {"CACHE": ".cache", "DATA": ".local/share", "STATE": ".local/state"}


def user_folder(kind: Literal["CACHE", "DATA", "STATE"]) -> Path:
    """A variable that holds a relative path is passed over, as the convention asks."""
    base = Path(os.environ.get(f"XDG_{kind}_HOME", ""))
    if not base.is_absolute():
        # Path.home raises for a user with no home, as a container may have.
        base = Path(os.path.expanduser("~"), _UNDER_HOME[kind])  # noqa: PTH111
    return base / "headrace"
