"""What /metrics gives on a server that has something to report for every metric."""

import asyncio
import re
from unittest.mock import MagicMock, Mock, patch

from headrace.api.settings import ApiSettings
from headrace.api.status_routes import metrics_routes
from headrace.repository.catalog import Entry
from headrace.repository.rollouts.keeper import Rollout
from headrace.repository.rollouts.plan import Plan
from headrace.repository.rollouts.trial import Trial
from headrace.telemetry import host_metrics
from headrace.telemetry.drift.report import DriftReport, FeatureDrift
from headrace.telemetry.inference import InferStats
from headrace.telemetry.metrics import FleetLoad, ModelMetrics, Work, WorkerLoad


def metrics():
    """Each one's name, type and labels."""
    for family in _scrape().split("# TYPE ")[1:]:
        name, kind = family.split()[:2]
        labels = set(re.findall(r'[{,](\w+)="', family)) - {"le"}
        # Those are prometheus_client's.
        if not name.startswith("process_"):
            yield name, kind, sorted(labels)


def _scrape():
    nvml = MagicMock(NVMLError=OSError)
    nvml.nvmlDeviceGetCount.return_value = 1
    nvml.nvmlDeviceGetUUID.return_value = "GPU-0"
    services = _busy_services()
    (route,) = metrics_routes(services).routes
    with patch.object(host_metrics, "pynvml", nvml):
        return asyncio.run(route.endpoint(services)).body.decode()


def _busy_services():
    """Stand-ins for one model with a worker, a rollout and drift."""
    model = Mock(version=1, stats=InferStats(), config=Mock(metric_tags={}))
    model.name = "m"
    load = FleetLoad(workers={"w": WorkerLoad(Work(), 0, 0, 0.0)})
    plan = Plan(candidate=1, rolled_back={2: ""}, since=0)
    feature = FeatureDrift("x", "input", 0.0, 1.0, False, ("",) * 3, (1, 0, 0), (1, 0, 0))
    monitor = Mock(
        model=model, sampler=Mock(total=0), report=lambda: DriftReport(1, features=[feature])
    )

    services = Mock(settings=ApiSettings())
    services.catalog.served.return_value = [model]
    services.catalog.metrics = {"m": ModelMetrics(fleets={lambda: load: 1})}
    services.catalog.entries = {"m": Entry(canary=Mock())}
    services.control.rollouts.of = {
        "m": Rollout(plan, plan, Mock(), Mock(), Trial(model, model, Mock()))
    }
    services.control.drift.monitor_of.return_value = monitor
    return services
