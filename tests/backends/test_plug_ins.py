"""The example plug-in, installed as a user would, and models with interpreters of their own."""

import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

from headrace_backends import plug_in
from tests.backends.served_models import Model, floats, refusal
from tests.backends.worker_side import open_backend, parameters, tensor
from tests.tensor_models import write_model

EXAMPLE = Path(__file__).parents[2] / "backends/example_plug_in"
CONFIG = (
    'backend: "nearest" max_batch_size: 8 dynamic_batching {}'
    + tensor("input", "query", dims=[2])
    + tensor("output", "rows", "INT64", [2])
    + tensor("output", "cosines", dims=[2])
    + parameters(count=2)
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("packages")
    flags = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", f"--target={target}"
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, EXAMPLE], check=True)
    return target


@pytest.fixture
def vectors(tmp_path):
    np.save(tmp_path / "vectors.npy", floats([1, 0], [0, 2], [3, 4]))
    return {"1/vectors.npy": (tmp_path / "vectors.npy").read_bytes()}


@pytest.fixture
def own_python(installed, tmp_path):
    """A serving.toml whose interpreter has NumPy and the plug-in, and nothing else."""
    venv.create(folder := tmp_path / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for each in (*Path(np.__file__).parents[1].glob("numpy*"), *installed.glob("headrace*")):
        (packages / each.name).symlink_to(each)
    return {"serving.toml": f'python = "{folder}/bin/python"'}


def test_the_example_is_under_fifty_lines():
    files = EXAMPLE / "pyproject.toml", EXAMPLE / "headrace_nearest.py"
    assert sum(len(each.read_text().splitlines()) for each in files) < 50


def test_an_installed_plug_in_is_found_and_served(start_server, installed, vectors, tmp_path):
    folder = write_model(tmp_path / "models", "near", CONFIG, vectors)
    server = start_server("--model-repository", folder.parent, env={"PYTHONPATH": str(installed)})
    model = Model(server, "near", folder)
    bad, good = model.start({"query": floats([0, 0])}), model.start({"query": floats([0, 5])})
    assert bad.error().status() == "StatusCode.INVALID_ARGUMENT"
    assert "like nothing" in bad.error().message()
    assert good.outputs()["rows"].tolist() == [[1, 2]]
    np.testing.assert_allclose(good.outputs()["cosines"], [[1, 0.8]], 1e-6)


def test_a_model_has_the_packages_of_its_own_interpreter_and_no_others(load, own_python, vectors):
    assert "'nearest' is not supported" in refusal(load, CONFIG, vectors).message()
    model = load(CONFIG, vectors | own_python)
    assert model.infer({"query": floats([1, 0])})["rows"].tolist() == [[0, 2]]

    for config, files, reason in [
        (None, {"1/model.pt": "x"}, "pip install '.[pytorch]'"),
        (None, {"1/model.txt": "tree"}, "pip install '.[trees]'"),
        (CONFIG.replace("nearest", "farthest"), vectors, "no package in the model's interpreter"),
        (CONFIG, {"1/vectors.npy": "x"}, "ValueError"),
    ]:
        assert reason in refusal(load, config, files | own_python).message()


def recording(model):
    recording.model = model
    return lambda inputs: {"rows": [[0, 1]]}


def test_what_a_plug_in_is_given_and_must_give(tmp_path, monkeypatch):
    monkeypatch.setattr(EntryPoint, "load", lambda entry: recording)
    monkeypatch.setattr(plug_in, "_entry_point", lambda name: EntryPoint(name, "m:f", "group"))
    write_model(tmp_path, "model", None, {"serving.toml": 'python = "python"'})
    backend = open_backend(tmp_path, CONFIG, {"any": ""}, threads=3)
    assert vars(recording.model) == {
        "path": tmp_path / "model/1",
        "config": backend.config,
        "parameters": {"count": "2"},
        "threads": 3,
        "gpu": None,
    }
    with pytest.raises(Exception, match=r"a dict with the outputs \['rows', 'cosines'\]"):
        backend(query=floats([1, 0]))
