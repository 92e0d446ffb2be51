"""A framework that is not installed is named, with the command that installs it."""

import os
import sys
from types import SimpleNamespace

import pytest

from tests.backends.own_process import Direct, failure


@pytest.mark.parametrize(
    ("backend", "module"),
    [
        ("tensorflow", "tensorflow"),
        ("jax", "jax"),
        ("dali", "nvidia.dali"),
        ("tensorrt", "tensorrt"),
    ],
)
def test_the_extra_is_named(monkeypatch, tmp_path, backend, module):
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def find_spec(name, path, target=None):
        if name == module:
            raise ModuleNotFoundError(name=name)

    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    error = failure(Direct, backend, tmp_path / "model")
    assert str(error).endswith(f"in Headrace's folder, run pip install '.[{backend}]'")
