"""Every way into the server, with the rule that it declares."""

import asyncio
from unittest.mock import Mock

from headrace.api.cold_routes import http_port_routers
from headrace.api.cold_rules import rule_of
from headrace.api.post_routes import POST_ROUTES
from headrace.api.services import Services
from headrace.api.settings import ApiSettings
from headrace.api.status_routes import metrics_routes
from headrace.api.v2.grpc_methods import GrpcMethods
from headrace.api.v2.grpc_standard import HEALTH, INFERENCE, REFLECTION
from headrace.api.v2.http_routes import ROUTES
from headrace.core.protos import health_pb2, inference_pb2, reflection_pb2
from headrace.repository.catalog import Catalog


def _services():
    return Services.of(Catalog(), Mock(), ApiSettings(shows_gpu_metrics=False), Mock())


def cold_routes():
    """Those that are FastAPI's."""
    services = _services()
    for router in http_port_routers(services, metrics_routes(services)):
        yield from router.routes


def http_routes():
    """By method and path."""
    rules = {("POST", path): route.rule for path, route in POST_ROUTES.items()}
    rules |= {(route.method, path): route.rule for route in ROUTES for path in route.spellings}
    for route in cold_routes():
        rules |= {(method, route.path_format): rule_of(route) for method in route.methods}
    return rules


def rpcs():
    """By path. One that the protocols have and the table lacks raises KeyError."""
    table = GrpcMethods(_services(), asyncio.Event()).by_path
    files = {INFERENCE: inference_pb2, HEALTH: health_pb2} | dict.fromkeys(
        REFLECTION, reflection_pb2
    )
    paths = {
        f"/{name}/{method.name}".encode()
        for name, file in files.items()
        for service in file.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }
    return {path.decode(): table[path].rule for path in sorted(paths | table.keys())}
