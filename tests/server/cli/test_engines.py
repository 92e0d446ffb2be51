"""`headrace engines`. pip installs tiny stand-in wheels, from a local folder."""

import sys
import zipfile
from pathlib import Path

import pytest

from headrace.core.errors import OperatorError
from headrace.workers.environments import interpreter_for
from tests.engines.conformance.workers import stand_in_python
from tests.server.running_server import run_headrace


def write_wheel(folder, name, version, module):
    wheel, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr(f"{module}.py", "raise ImportError('a stand-in, with nothing in it')")
        files.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{info}/RECORD", "")
    return wheel


@pytest.fixture
def engines(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    return lambda *arguments: run_headrace("engines", *arguments, env=variables)


def rows(listing):
    return dict(line.split(None, 1) for line in listing.stdout.splitlines())


def test_a_user_with_no_home_is_told_that_an_engine_is_not_installed(monkeypatch):
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(OperatorError, match="TensorRT-LLM is not installed"):
        interpreter_for("tensorrtllm", None)


def test_the_list_says_what_is_usable_and_how_to_get_the_rest(engines, tmp_path):
    listed = rows(engines("list", "--engine-python", f"tensorrt-llm={stand_in_python(tmp_path)}"))
    assert listed["embedded"].startswith("usable")
    assert listed["tensorrtllm"].startswith("usable      TensorRT-LLM 1.2.1+stand.in")
    assert listed["vllm"].startswith("not usable")
    assert "`headrace engines install vllm`" in listed["vllm"]


def test_the_list_says_what_is_wrong_with_a_chosen_interpreter(engines):
    chosen = [f"--engine-python=vllm={sys.executable}", "--engine-python=tensorrtllm=/bin/false"]
    listed = rows(engines("list", *chosen, "--engine-python=embedded=/no/such/python"))
    assert "has no vllm" in listed["vllm"]
    assert "ended with status 1" in listed["tensorrtllm"]
    assert "does not exist" in listed["embedded"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["install", "sglang"], "there is no engine 'sglang'"),
        (["install", "embedded"], "comes with Headrace"),
        (["install", "vllm", "--python", "/no/such/python"], "cannot run /no/such/python"),
        (["list", "--engine-python", "vllm"], "ENGINE=INTERPRETER"),
    ],
)
def test_bad_input_is_named(engines, arguments, reason):
    refused = engines(*arguments)
    assert refused.returncode != 0
    assert reason in refused.stderr


@pytest.mark.slow
def test_an_installed_engine_is_used_and_survives_a_failed_replacement(engines, tmp_path):
    for name, version in [("grpcio", "9"), ("protobuf", "9"), ("vllm", "0.32.0"), ("vllm", "9")]:
        write_wheel(tmp_path, name, version, name)
    home = tmp_path / "data/headrace/engines"
    (home / "vllm-half-made/bin").mkdir(parents=True)

    installed = engines("install", "vllm")
    assert installed.returncode == 0, installed.stderr
    assert ("this machine has none" in installed.stderr) != any(Path("/dev").glob("nvidia[0-9]*"))
    assert interpreter_for("vllm", None) == str(home / "vllm/bin/python")
    assert list(home.glob("vllm/lib/*/site-packages/vllm-0.32.0.dist-info"))
    assert "a stand-in, with nothing in it" in rows(engines("list"))["vllm"]
    first = (home / "vllm").resolve()

    failed = engines("install", "vllm", "--from", write_wheel(tmp_path, "other", "1", "other"))
    assert failed.returncode == 1
    assert "holds no vllm package; nothing was changed" in failed.stderr
    assert list(home.glob("vllm-*")) == [first] == [(home / "vllm").resolve()]
