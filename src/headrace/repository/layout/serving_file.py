"""MODEL/serving.toml: what Triton's configuration has no field for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from headrace.batching.watchdog import Patience
from headrace.core.errors import OperatorError
from headrace.core.toml_file import mistake, read_toml
from headrace.repository.rollouts.settings import Objectives, RolloutSettings
from headrace.repository.source import MAX_REPLICAS, Instances, WorkerGroup, with_prefill_workers
from headrace.telemetry.drift.settings import DriftSettings
from headrace.workers.environments import engine_named

# What makes workers of different engines one model.
_SHARED_OPTIONS = ("dtype", "max_model_len", "trust_remote_code")


_Seconds = Annotated[float, msgspec.Meta(gt=0, le=10**9)]


class _ExtraWorkers(msgspec.Struct, forbid_unknown_fields=True):
    engine: str | None = None
    role: Literal["prefill"] | None = None
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICAS)] = 1
    python: str | None = None
    options: dict[str, Any] = {}


class Serving(msgspec.Struct, forbid_unknown_fields=True):
    python: str | None = None
    background: bool = False
    stall_timeout_secs: _Seconds | None = None
    load_timeout_secs: _Seconds | None = None
    calls: tuple[str, ...] = ()
    """The models that its code may call for a key that may not."""

    own_workers: bool = True
    max_replicas: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICAS)] | None = None
    extra_workers: list[_ExtraWorkers] = []
    rollout: RolloutSettings | None = None
    objectives: Objectives = Objectives()
    drift: DriftSettings | None = None

    @property
    def for_loading(self) -> "Serving":
        """Without the tables that can change while a version runs."""
        return msgspec.structs.replace(self, rollout=None, objectives=Objectives(), drift=None)


def read_serving(path: Path) -> Serving:
    return read_toml(path, Serving) if path.exists() else Serving()


def worker_groups(
    path: Path,
    serving: Serving,
    engine: str,
    options: Mapping[str, object],
    instances: tuple[Instances, ...],
) -> tuple[WorkerGroup, ...]:
    """The model's own workers, and those that the file adds, if there is one."""
    if serving.stall_timeout_secs:
        key = "stall_timeout_secs"
        raise mistake(path, (key,), f"{key} is for tensor models: use --stall-timeout-secs")
    for key in ("background", "calls"):
        if getattr(serving, key):
            raise mistake(path, (key,), f"{key} is for tensor models: remove it")
    own = WorkerGroup(
        engine,
        options,
        instances if serving.own_workers else (Instances(0),),
        _interpreter(path, serving.python),
        max_replicas=serving.max_replicas,
        load_timeout_s=serving.load_timeout_secs,
    )
    extras = []
    for at, extra in enumerate(serving.extra_workers):
        try:
            extras.append(_extra_group(path, extra, own))
        except OperatorError as error:
            under = () if extra.engine is None else ("engine",)
            raise mistake(path, ("extra_workers", at, *under), str(error)) from None
    return with_prefill_workers([own, *extras])


def _extra_group(path: Path, extra: _ExtraWorkers, own: WorkerGroup) -> WorkerGroup:
    interpreter = _interpreter(path, extra.python)
    if extra.engine is not None:
        engine = engine_named(extra.engine)
        inherited = {name: own.options[name] for name in _SHARED_OPTIONS if name in own.options}
    elif extra.role is not None:
        engine, inherited = own.engine, dict(own.options)
        interpreter = interpreter or own.interpreter
    else:
        raise OperatorError('each of extra_workers needs an `engine`, or `role = "prefill"`')
    return WorkerGroup(
        engine,
        inherited | extra.options,
        (Instances(extra.count),),
        interpreter,
        extra.role or "both",
        load_timeout_s=own.load_timeout_s,
    )


def for_tensor_model(path: Path, serving: Serving) -> Serving:
    """Its `python` is a command, or a path that holds from any folder."""
    for key in ("extra_workers", "max_replicas", "own_workers"):
        if getattr(serving, key) != getattr(Serving(), key):
            raise mistake(path, (key,), f"{key} is for LLMs: use instance_group")
    return msgspec.structs.replace(serving, python=_interpreter(path, serving.python))


def patience_of(serving: Serving, stall_s: float | None) -> Patience:
    """`stall_s` is the server's, if the operator has given one."""
    return Patience(
        serving.stall_timeout_secs or stall_s or Patience.stall_s,
        serving.load_timeout_secs or Patience.load_s,
        counts_quiet_streams=serving.stall_timeout_secs is not None,
    )


def _interpreter(path: Path, given: str | None) -> str | None:
    is_relative = given and os.sep in given and not given.startswith("~")
    return str(path.parent / given) if given and is_relative else given
