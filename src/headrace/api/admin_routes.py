"""/admin: seeing, adding, draining and removing a model's workers."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from headrace.access.rights import Right, Rule
from headrace.api.body_schema import takes
from headrace.api.cold_rules import needs
from headrace.api.exchange import read_body
from headrace.api.services import Services
from headrace.core import json_body
from headrace.fleet.replica import Replica, State
from headrace_engines.contract.launch import Role

_WORKERS = "/admin/models/{model:path}/workers"
_MAX_BODY_BYTES = 4096

_Lister = Annotated[Services, needs(Rule(Right.ADMIN))]
_Adder = Annotated[Services, needs(Rule(Right.ADMIN, "worker.add"))]
_Changer = Annotated[Services, needs(Rule(Right.ADMIN, "worker.change"))]
_Remover = Annotated[Services, needs(Rule(Right.ADMIN, "worker.remove"))]


@dataclass
class WorkerStatus:
    name: str
    engine: str
    role: Role
    state: State
    host: str | None
    pid: int
    cores: list[int]
    gpus: list[str] | None
    streams: int
    used_blocks: int
    total_blocks: int


@dataclass
class WorkerList:
    workers: list[WorkerStatus]


class _NewWorker(msgspec.Struct, forbid_unknown_fields=True):
    engine: str | None = None
    role: Role | None = None


class _WorkerChange(msgspec.Struct, forbid_unknown_fields=True):
    draining: bool


def admin_routes() -> APIRouter:
    router = APIRouter()

    @router.get(_WORKERS, summary="List a model's workers")
    async def list_workers(services: _Lister, model: str) -> WorkerList:
        return WorkerList(
            list(map(_status, services.catalog.language_model(model).replicas.everyone))
        )

    @router.post(
        _WORKERS,
        status_code=201,
        summary="Add a worker, and wait until it is ready",
        openapi_extra=takes(_NewWorker),
    )
    async def add_worker(services: _Adder, model: str, request: Request) -> WorkerStatus:
        wanted = json_body.convert(await _document(request), _NewWorker)
        return _status(
            await services.catalog.language_model(model).replicas.add(wanted.engine, wanted.role)
        )

    @router.patch(
        _WORKERS + "/{worker}",
        summary="Drain a worker, or put it back into service",
        openapi_extra=takes(_WorkerChange),
    )
    async def change_worker(
        services: _Changer, model: str, worker: str, request: Request
    ) -> WorkerStatus:
        change = json_body.convert(await _document(request), _WorkerChange)
        return _status(
            services.catalog.language_model(model).replicas.set_draining(worker, change.draining)
        )

    @router.delete(_WORKERS + "/{worker}", status_code=204, summary="Drain a worker, and end it")
    async def remove_worker(services: _Remover, model: str, worker: str) -> Response:
        await services.catalog.language_model(model).replicas.remove(worker)
        return Response(status_code=204)

    return router


async def _document(request: Request) -> dict[str, object]:
    body = await read_body(request.scope, request.receive, _MAX_BODY_BYTES)
    return json_body.parse_object(body or b"{}")


def _status(replica: Replica) -> WorkerStatus:
    where, worker = replica.whereabouts, replica.worker
    return WorkerStatus(
        name=replica.name,
        engine=replica.engine,
        role=replica.role,
        state=replica.state,
        host=where.host,
        pid=where.pid,
        cores=list(where.cores),
        gpus=None if where.gpus is None else list(where.gpus),
        streams=len(worker.streams) if worker else 0,
        used_blocks=worker.reported.used_blocks if worker else 0,
        total_blocks=worker.total_blocks if worker else 0,
    )
