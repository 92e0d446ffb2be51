"""The chart's autoscaling queries, as a real Prometheus answers them of a real server."""

import pytest

from tests.deploy.prometheus import scraping
from tests.deploy.rendering import rendered
from tests.server.running_server import ENDLESS, eventually

SCALED = {"autoscaling": {"maxReplicas": 2}}
VALUES = {"model": "tiny", "server": SCALED, "monitoring": {"prometheusUrl": "http://prometheus"}}


def query_of(values, name):
    (trigger,) = rendered(values)["ScaledObject", name]["spec"]["triggers"]
    return trigger["metadata"]["query"]


@pytest.mark.slow
def test_each_open_request_counts_once_toward_what_can_serve_it(start_tiny):
    with_pool = VALUES | {"workerPools": {"cpu": SCALED}}
    queries = query_of(VALUES, "chat-headrace"), query_of(with_pool, "chat-headrace-cpu")
    servers_of_a_pool = query_of(with_pool, "chat-headrace")
    server = start_tiny("--max-num-seqs=2")
    labels = {"namespace": "lab", "pod": "chat-headrace-0"}
    with scraping(server.metrics_url, labels=labels) as prometheus:
        eventually(lambda: [*map(prometheus.values, queries)] == [[0], [0]])
        for _ in range(5):
            server.send_unread(**ENDLESS)
        server.wait_for_metric("running_requests", 2)
        with server.worker_paused():
            eventually(lambda: [*map(prometheus.values, queries)] == [[5], [5]])
            assert prometheus.values(servers_of_a_pool) == []
