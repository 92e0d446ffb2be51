"""What can be wrong with sequence_batching."""

from headrace.batching.sequence_inputs import ID_TYPES, Control, values_of
from headrace.core.config_fields import Faults
from headrace.core.protos.model_config_pb2 import (
    ModelConfig,
    ModelSequenceBatching,
)
from headrace.core.signature import datatype_of, is_datatype

_BLOCK = ("sequence_batching", 0)


def faults_of_sequences(config: ModelConfig) -> Faults:
    batching = config.sequence_batching
    if batching.iterative_sequence:
        yield (
            (*_BLOCK, "iterative_sequence"),
            "iterative sequences are not supported: serve an LLM on an engine, which batches "
            "each step, or loop in a decoupled model",
        )
    if not 0 <= batching.direct.minimum_slot_utilization <= 1:
        yield (*_BLOCK, "direct"), "minimum_slot_utilization must be from 0 to 1"
    if batching.HasField("oldest") and batching.oldest.max_candidate_sequences < 0:
        yield (*_BLOCK, "oldest"), "max_candidate_sequences must be 1 or more"
    if not all(0 < size <= config.max_batch_size for size in batching.oldest.preferred_batch_size):
        yield (*_BLOCK, "oldest"), "each preferred_batch_size must be from 1 to max_batch_size"
    names = {each.name for each in config.input}
    for field, name, fault in (
        *(
            (("control_input", n), c.name, _of_control(c))
            for n, c in enumerate(batching.control_input)
        ),
        *((("state", n), s.input_name, _of_state(s)) for n, s in enumerate(batching.state)),
    ):
        if not name or name in names:
            yield (*_BLOCK, *field), "it needs a name that no other input has"
        elif fault:
            yield (*_BLOCK, *field), f"{name!r} {fault}"
        names.add(name)


def _of_control(entry: ModelSequenceBatching.ControlInput) -> str | None:
    if len(entry.control) != 1:
        return "must have one control"
    if (control := entry.control[0]).kind == Control.CONTROL_SEQUENCE_CORRID:
        if not is_datatype(control.data_type) or datatype_of(control.data_type) not in ID_TYPES:
            return "needs a data_type: TYPE_STRING, or an integer type of 32 or 64 bits"
    elif [len(pair) for _, _, pair in values_of(control)] != [2]:
        return "needs two values, in int32_false_true, fp32_false_true or bool_false_true"
    return None


def _of_state(state: ModelSequenceBatching.State) -> str | None:
    if not (
        state.output_name and is_datatype(state.data_type) and min(state.dims, default=-2) >= -1
    ):
        return "needs an output_name, a data_type and dims"
    for initial in state.initial_state:
        fits = len(initial.dims) == len(state.dims) and all(
            size >= 0 and wanted in (-1, size)
            for size, wanted in zip(initial.dims, state.dims, strict=True)
        )
        if len(state.initial_state) > 1 or not fits or initial.data_type != state.data_type:
            return "may have one initial_state, with its data_type, and dims that have no -1"
    return None
