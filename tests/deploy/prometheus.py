"""A real Prometheus on loopback, which scrapes one server."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.requirements import require
from tests.server.running_server import PATIENCE_S, eventually


class Prometheus:
    def __init__(self, http):
        self.http = http

    def values(self, query):
        """Of its series now, without NaN, which a ratio of nothing to nothing gives."""
        answer = self.http.post("/api/v1/query", data={"query": query})
        assert answer.status_code == 200, f"{query}: {answer.text}"
        values = (each["value"][1] for each in answer.json()["data"]["result"])
        return [float(each) for each in values if each != "NaN"]


@contextlib.contextmanager
def scraping(metrics_url, *, key=None, labels=None, rule_files=()):
    """Its job is "headrace", and the target has these labels too."""
    require(shutil.which("prometheus"), "prometheus, from .ci/install-programs")
    target = {"targets": [httpx.URL(metrics_url).netloc.decode()], "labels": labels or {}}
    job = {"job_name": "headrace", "static_configs": [target]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [job | ({"authorization": {"credentials": key}} if key else {})],
        "rule_files": [*map(str, rule_files)],
    }
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        Path(folder, "prometheus.yml").write_text(json.dumps(config))
        flags = (
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        )
        with subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=log) as process:
            try:
                url = f"http://127.0.0.1:{eventually(lambda: _port(process, Path(log.name)))}"
                with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as http:
                    eventually(lambda: http.get("/-/ready").is_success)
                    yield Prometheus(http)
            finally:
                process.kill()


def _port(process, log):
    assert process.poll() is None, log.read_text()
    sockets = psutil.Process(process.pid).net_connections()
    return next((each.laddr.port for each in sockets if each.status == "LISTEN"), None)
