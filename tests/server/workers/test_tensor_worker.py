"""What a tensor model's process is started with."""

import psutil
import pytest

from tests.tensor_models import ECHO, echo_config, write_model


@pytest.mark.parametrize(
    ("given", "wanted"), [({}, "glibc.malloc.hugetlb=1"), ({"GLIBC_TUNABLES": ""}, "")]
)
def test_huge_pages_yield_to_the_operators_tunables(
    start_server, tmp_path, monkeypatch, given, wanted
):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    write_model(tmp_path, "echo", echo_config(), {"1/model.py": ECHO})
    server = start_server("--model-repository", tmp_path, env=given)
    (worker,) = psutil.Process(server.process.pid).children()
    assert worker.environ()["GLIBC_TUNABLES"] == wanted
