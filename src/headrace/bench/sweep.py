"""Tries settings of a model through v2's load API, and puts the original back."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial

from google.protobuf import text_format
from google.protobuf.field_mask_pb2 import FieldMask

from headrace.bench.experiment import Experiment, Load, Trial
from headrace.bench.run import FailedRequestError
from headrace.bench.subject import Subject, wants_key
from headrace.bench.v2 import V2
from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig

_FIELDS = {
    "batch_size": ("max_batch_size", "dynamic_batching"),
    "queue_delay_us": ("dynamic_batching",),
    "instances": ("instance_group",),
}

log = logging.getLogger(__name__)


def configured(original: ModelConfig, settings: Mapping[str, int]) -> ModelConfig:
    config = ModelConfig()
    config.CopyFrom(original)
    batching = config.dynamic_batching
    if "batch_size" in settings:
        config.max_batch_size = settings["batch_size"]
        batching.SetInParent()
        # A server fills in the old maximum here, which would cap the new one or exceed it.
        batching.ClearField("preferred_batch_size")
    if "queue_delay_us" in settings:
        batching.SetInParent()
        batching.max_queue_delay_microseconds = settings["queue_delay_us"]
    if "instances" in settings:
        for group in config.instance_group or [config.instance_group.add()]:
            group.count = settings["instances"]
    return config


class Sweep:
    def __init__(self, control: V2, subject: Subject, values: Mapping[str, Sequence[int]]) -> None:
        """`control` has the key that may load a model, which need not be able to read one."""
        self._control, self._subject, self._values = control, subject, values
        self._original = ModelConfig()

    async def run(self, experiment: Experiment, loads: Sequence[Load]) -> None:
        """The model as it is comes first, for comparison."""
        model, refused = self._subject.model, []

        async def prepare(settings: dict[str, int]) -> bool:
            if settings in refused:
                return False
            try:
                await _to_its_end(self._control.load(model, configured(self._original, settings)))
            except FailedRequestError as error:
                if not settings:
                    raise
                refused.append(settings)
                named = ", ".join(f"{name}={value}" for name, value in settings.items())
                experiment.notes.append(f"The model did not load with {named}: {error}")
            return settings not in refused

        grid = itertools.product(*self._values.values())
        variants = [{}, *(dict(zip(self._values, each, strict=True)) for each in grid)]
        await self._check()
        try:
            await experiment.measure(
                [
                    Trial(self._subject, load, settings, partial(prepare, settings))
                    for settings in variants
                    for load in loads
                ]
            )
        finally:
            await _to_its_end(self._restore())

    def config_lines(self, settings: Mapping[str, int]) -> str:
        """The fields of config.pbtxt that the sweep has touched."""
        touched = {field for name in self._values for field in _FIELDS[name]}
        lines = ModelConfig()
        FieldMask(paths=touched).MergeMessage(configured(self._original, settings), lines)
        return text_format.MessageToString(lines, use_short_repeated_primitives=True)

    async def _check(self) -> None:
        model = self._subject.model
        try:
            self._original = await self._subject.v2.config(model)
            scheduler = self._original.WhichOneof("scheduling_choice") or "dynamic_batching"
            batches = self._original.max_batch_size and scheduler == "dynamic_batching"
            if scheduler == "ensemble_scheduling":
                raise OperatorError(f"{model} is an ensemble: sweep its steps")
            if not batches and self._values.keys() - {"instances"}:
                raise OperatorError(f"{model} cannot batch dynamically: sweep only its instances")
            # If this is refused, nothing has changed and there is nothing to put back.
            await _to_its_end(self._control.load(model, self._original))
        except FailedRequestError as error:
            remedy = (
                "see --admin-key" if wants_key(error) else "it must be in explicit control mode"
            )
            raise OperatorError(f"the server will not reload {model} ({remedy}): {error}") from None

    async def _restore(self) -> None:
        """From its file if that gives the same, so that no override is left on the server."""
        model = self._subject.model
        log.info("putting back the configuration of %s", model)
        try:
            with contextlib.suppress(FailedRequestError):
                await self._control.load(model, None)
                if await self._subject.v2.config(model) == self._original:
                    return
            await self._control.load(model, self._original)
        except FailedRequestError as error:
            raise OperatorError(
                f"{model} may still have swept settings; load it: {error}"
            ) from None


async def _to_its_end(work: Awaitable[None]) -> None:
    """A load goes on if its caller hangs up, and could then overtake the one that undoes it."""
    task, interruption = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            interruption = error
    if interruption is not None:
        if error_of_work := task.exception():
            log.error("%s", error_of_work)
        raise interruption
    task.result()
