"""The dashboard's and the alerts' queries, on a real Prometheus that scrapes a real server."""

import contextlib
import itertools
import json
import re

import pytest
import yaml

from tests.deploy.containers import DEPLOY
from tests.deploy.prometheus import scraping
from tests.deploy.rendering import run
from tests.server.pipelines.ensembles import arithmetic
from tests.server.running_server import RunningServer, eventually
from tests.tensor_models import write_model

MONITORING = DEPLOY / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
VARIABLES = {"$job": "headrace", "$model": ".+", "$__rate_interval": "5m"}


def dashboard_queries():
    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        queries.append(f"{series} unless on ({label}) vector(0)")
    return [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], each) for each in queries]


def what_alerts_measure():
    return [re.fullmatch(r"(.+)\s(?:>|==) [\d.]+", each["expr"], re.DOTALL)[1] for each in RULES]


@pytest.fixture
def busy_server(tmp_path, tiny_checkpoint):
    """With an LLM, a model that is watched for drift, a canary, and one to be rolled back."""
    models = tmp_path / "models"
    options = {"model": str(tiny_checkpoint), "dtype": "float32", "kv_cache_memory_bytes": 1 << 26}
    write_model(models, "tiny", 'backend: "embedded"', {"1/model.json": json.dumps(options)})
    config, files = arithmetic("x * 2")
    good, bad = files["1/model.py"], arithmetic("1 / 0")[1]["1/model.py"]
    rollout = "[rollout]\npercent = 50\n[objectives]\nerror_rate = 0.01\n"
    drift = "[drift]\nwindow = 50\nsamples_per_sec = 1000\n"
    for name, second, settings in (("sound", good, rollout + drift), ("broken", bad, rollout)):
        write_model(models, name, config, {**files, "2/model.py": second, "serving.toml": settings})
    flags = f"--model-repository={models}", f"--state-directory={tmp_path / 'state'}"
    with RunningServer(*flags, api_key="reader") as server:
        yield server.wait_until_ready()


@pytest.mark.slow
def test_every_query_has_data_under_traffic(busy_server):
    server, numbers = busy_server, itertools.count()
    alerts = [MONITORING / "alerts.yml"]
    waiting = dashboard_queries() + what_alerts_measure()

    def all_have_data():
        server.complete(max_tokens=4, ignore_eos=True)
        for model, value in itertools.product(
            ("sound", "broken"), (-1, *itertools.islice(numbers, 10))
        ):
            tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1], "data": [value]}
            server.http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]})
        waiting[:] = [each for each in waiting if not prometheus.values(each)]
        return not waiting

    with scraping(server.metrics_url, key="reader", rule_files=alerts) as prometheus:
        with contextlib.suppress(AssertionError):
            eventually(all_have_data)
        assert all_have_data(), waiting
        # A misspelt name could hide on one side of an `or` or an `unless`.
        queries = " ".join(dashboard_queries() + what_alerts_measure())
        for name in set(re.findall(r"\b(?:headrace|nv|process)_\w+", queries)):
            assert prometheus.values(name), name
        eventually(
            lambda: prometheus.values('ALERTS{alertname="HeadraceRolledBack", model="broken"}')
        )


def test_each_alert_fires_on_its_fault_and_only_then():
    cases = MONITORING / "alerts_test.yml"
    result = run("promtool", "test", "rules", cases)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"alertname: (\w+)", cases.read_text()) == [each["alert"] for each in RULES]
