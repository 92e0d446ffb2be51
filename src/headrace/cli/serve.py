"""`headrace serve`: its flags."""

import contextlib
import logging
import os
from collections.abc import Sequence
from typing import Annotated

import typer

from headrace.cli.api_flags import ApiFlags
from headrace.cli.cluster_flags import ClusterFlags
from headrace.cli.control_flags import ControlFlags
from headrace.cli.engine_flags import EngineFlags, unknown_flag
from headrace.cli.flag_groups import with_flag_groups
from headrace.cli.flags import EnginePython, flag, parse_interpreters, port_flag, size_flag
from headrace.cli.fleet_flags import FleetFlags
from headrace.cli.key_flags import KeyFlags
from headrace.cli.listeners import listeners
from headrace.cli.log_flags import ServerLogFlags
from headrace.cli.model_flags import ModelFlags, refuse_flags_for_one_model
from headrace.cli.repository_flags import RepositoryFlags
from headrace.cli.triton_flags import NAMES, read_triton_flags
from headrace.core.errors import OperatorError
from headrace.repository.source import EMBEDDED

log = logging.getLogger(__name__)


@with_flag_groups(
    where=RepositoryFlags,
    access=KeyFlags,
    api_flags=ApiFlags,
    control=ControlFlags,
    fleet=FleetFlags,
    hosts=ClusterFlags,
    logs=ServerLogFlags,
    one_model=ModelFlags,
)
def serve(
    context: typer.Context,
    where: RepositoryFlags,
    allow_client_shm: Annotated[
        bool, flag("allow-client-shm", "Clients may register shared memory.", switch=True)
    ] = False,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    http_port: Annotated[int, port_flag("http-port", "The port of /v1 and /v2")] = 8000,
    grpc_port: Annotated[int, port_flag("grpc-port", "The port of gRPC")] = 8001,
    metrics_port: Annotated[int, port_flag("metrics-port", "The port of /metrics")] = 8002,
    http_max_input_size: Annotated[
        int, size_flag("http-max-input-size", "The largest request body, in bytes.")
    ] = 64 << 20,
    engine_python: EnginePython = None,
    *,
    access: KeyFlags,
    api_flags: ApiFlags,
    control: ControlFlags,
    fleet: FleetFlags,
    hosts: ClusterFlags,
    logs: ServerLogFlags,
    one_model: ModelFlags,
    engine_flags: EngineFlags = None,
) -> None:
    """Serve one model, or a model repository.

    Each flag also reads HEADRACE_<FLAG>. Those from --served-model-name on are for MODEL: a
    repository has its options in its files. With another --engine, further flags after MODEL go to
    that engine. All of tritonserver's flags are accepted, and `headrace check` says which have
    no effect.
    """
    logs.start()
    engine_name = one_model.engine_name
    triton = read_triton_flags(engine_flags or (), os.environ)
    if triton.refusals:
        raise OperatorError(triton.refusals[0])
    if triton.others and (engine_name == EMBEDDED or where.model is None):
        raise unknown_flag(triton.others[0], context, NAMES)
    where.require_one()
    given = None
    if where.model is not None:
        if control.model_control_mode != "none" or control.load_model:
            raise OperatorError("--model-control-mode and --load-model are for --model-repository")
        given = one_model.source(where.model, triton.others)
    else:
        refuse_flags_for_one_model(context.params)

    at_start = models_at_start(control.model_control_mode, control.load_model or ())
    keys = access.start()
    interpreters = parse_interpreters(engine_python or ())
    ports = {"http": http_port, "grpc": grpc_port, "metrics": metrics_port}
    with (
        listeners(host, ports, triton, access.allow_unauthenticated or not keys.is_open) as sockets,
        hosts.bound(host) as cluster,
        keys.following_the_file(),
    ):
        # Imported late, so that --help, a mistake in the flags and `headrace chat` are quick.
        from headrace.api.settings import ApiSettings
        from headrace.cli import triton_settings
        from headrace.cli.progress import ProgressLog
        from headrace.cli.server import Server, ServerSettings
        from headrace.cli.trace_settings import tracer_of
        from headrace.repository.served import LoadSettings
        from headrace.repository.store import Store

        triton_settings.set_up_log(triton)
        if triton.without_effect:
            log.warning("Triton's flags with no effect here: %s", ", ".join(triton.without_effect))
        chosen = triton.values.get
        controlling = control.settings(at_start, triton)
        settle_s = controlling.poll_s if controlling.mode == "poll" else 0
        store = Store(
            where.absolute_repositories,
            chosen("model-config-name", ""),
            where.repository_cache,
            settle_s,
        )
        api = ApiSettings(
            keys=keys,
            max_body_bytes=http_max_input_size,
            allows_client_shm=allow_client_shm,
            shows_metrics=chosen("allow-metrics", True),
            shows_cpu_metrics=chosen("allow-cpu-metrics", True),
            shows_gpu_metrics=chosen("allow-gpu-metrics", True),
            grpc=triton_settings.grpc_settings_of(triton),
        )
        loading = LoadSettings(
            fleet.settings(),
            interpreters,
            ProgressLog,
            completes_configs=triton.completes_configs,
            default_max_batch_size=chosen(
                "default-max-batch-size", LoadSettings.default_max_batch_size
            ),
            cache_bytes=triton.cache_bytes,
            rate_limits=triton.rate_limits,
            cluster=cluster,
            tracer=tracer_of(triton, os.environ, logs_requests=logs.log_requests),
        )
        settings = ServerSettings(
            sockets.get("http"),
            sockets.get("grpc"),
            sockets.get("metrics"),
            api_flags.applied_to(api),
            store,
            controlling,
            loading,
            needs_all_models=chosen("strict-readiness", True),
            drain_s=chosen("exit-timeout-secs", ServerSettings.drain_s),
        )
        with contextlib.closing(loading.tracer):
            Server(settings, given).run()


def models_at_start(mode: str, named: Sequence[str]) -> Sequence[str]:
    if named and mode != "explicit":
        raise OperatorError("--load-model needs --model-control-mode explicit")
    return named if mode == "explicit" else ("*",)
