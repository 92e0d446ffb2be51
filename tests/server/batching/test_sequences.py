import contextlib
import os
import signal

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper

from headrace.repository.layout.reading import read_model
from tests.backends.served_models import floats, python_model
from tests.server.running_server import eventually
from tests.tensor_models import GATED, echo_config, onnx_model, write_model

CONTROLS = """
control_input [
  { name: "START" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } },
  { name: "END" control { kind: CONTROL_SEQUENCE_END bool_false_true: [false, true] } },
  { name: "READY" control { kind: CONTROL_SEQUENCE_READY int32_false_true: [5, 6] } },
  { name: "ID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 } }
]
"""
# It keeps a sum for each row of the batch, or for each id.
SUMMER = """
    sums = {{}}

    def execute(self, requests):
        responses = []
        for row, request in enumerate(requests):
            given = {{each.name(): each.as_numpy().item() for each in request.inputs()}}
            key = {key}
            if given["READY"] == 6:
                self.sums[key] = given["INPUT0"] + (0 if given["START"] else self.sums[key])
            total = self.sums.get(key, 0)
            responses.append(answer(np.array([[-total if given["END"] else total]], "f")))
        return responses
"""
BY_ROW, BY_ID = (python_model(SUMMER.format(key=key)) for key in ("row", 'given["ID"]'))
PATIENT = "max_sequence_idle_microseconds: 100000000"


def config(block, rows=4, instances=1):
    group = f"instance_group {{ count: {instances} }}"
    return echo_config(dims=[1], max_batch_size=rows) + f"{group} sequence_batching {{ {block} }}"


def send(model, id, value=0, start=False, end=False):
    flags = {"sequence_id": id, "sequence_start": start, "sequence_end": end}
    return model.start(floats(value)[None], **flags)


@pytest.mark.parametrize(
    ("strategy", "files"),
    [("direct {}", BY_ROW), ("oldest { max_candidate_sequences: 3 }", BY_ID)],
    ids=["direct", "oldest"],
)
def test_each_sequence_keeps_its_own_state_though_there_are_more_than_slots(load, strategy, files):
    model = load(config(f"{strategy} {CONTROLS} {PATIENT}", instances=2), files)
    lengths = {id: 1 + id * 7 % 9 for id in range(1, 25)}
    order = [(id, n) for n in range(9) for id, length in lengths.items() if n < length]

    def send_all(steps):
        for id, n in steps:
            flags = {"sequence_start": n == 0, "sequence_end": n == lengths[id] - 1}
            stream.send(floats(id)[None], sequence_id=id, **flags)

    with model.stream() as stream:
        # Or instances that outran the client would never have two requests at once.
        with contextlib.ExitStack() as paused:
            for worker in psutil.Process(model.server.process.pid).children():
                worker.suspend()
                paused.callback(worker.resume)
            send_all(order[: len(lengths)])
            eventually(lambda: model.pending() >= len(lengths) - 8)
        send_all(order[len(lengths) :])
        sums = [stream.next().as_numpy("OUTPUT0").item() for _ in order]
    assert sums == [id * (n + 1) * (-1 if n == lengths[id] - 1 else 1) for id, n in order]
    assert max(model.batches()) > 1


def test_the_server_keeps_an_onnx_models_state(load):
    kind = TensorProto.FLOAT, ("batch", 1)
    nodes = [
        helper.make_node("Add", ["INPUT0", "BEFORE"], ["AFTER"]),
        helper.make_node("Identity", ["AFTER"], ["OUTPUT0"]),
    ]
    graph = onnx_model(nodes, {"INPUT0": kind, "BEFORE": kind}, {"OUTPUT0": kind, "AFTER": kind})
    text = f"""sequence_batching {{ {PATIENT} state {{
        input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_FP32 dims: -1
        initial_state {{ data_type: TYPE_FP32 dims: 1 data_file: "hundred" name: "a" }} }} }}"""
    model = load(text, {"1/model.onnx": graph, "initial_state/hundred": floats(100).tobytes()})
    steps = ("a", 1, True), ("b", 10, True), ("b", 10, False), ("a", 1, False), ("b", 5, True)
    outputs = [send(model, *step).outputs() for step in steps]
    assert outputs == [{"OUTPUT0": total} for total in (101, 110, 120, 102, 105)]


def test_a_request_outside_a_sequence_is_refused(load):
    model = load(config(CONTROLS + PATIENT), BY_ROW)
    send(model, 1, start=True, end=True).output()
    for answer, words in (
        (send(model, 0), "needs a sequence_id"),
        (send(model, 1), "The sequence 1 is not open"),
        (send(model, 2**40, start=True), "must fit INT32"),
        (send(model, "text", start=True), "must fit INT32"),
        (
            model.start(np.zeros((2, 1), "f"), sequence_id=3, sequence_start=True),
            "must be 1; got 2",
        ),
    ):
        assert words in answer.error().message()


def test_an_idle_sequence_gives_up_its_slot(load):
    model = load(config(CONTROLS + "max_sequence_idle_microseconds: 50000", rows=1), BY_ROW)
    send(model, 1, 1, start=True).output()
    assert send(model, 2, 2, start=True).output() == 2
    assert "after 0.05 s" in send(model, 1).error().message()


@pytest.mark.parametrize("ending", ["cancel", "crash"])
def test_a_sequence_whose_state_is_unknown_ends_and_the_next_runs(load, gate, ending):
    model = load(config(PATIENT, rows=1) + gate.config, {"1/model.py": GATED})
    running = send(model, 1, start=True)
    held = gate.arrival()
    waiting = [model.enqueue(floats(7)[None], sequence_id=1)]
    waiting.append(
        model.enqueue(floats(8)[None], sequence_id=2, sequence_start=True, sequence_end=True)
    )
    running.call.cancel() if ending == "cancel" else os.kill(held.pid, signal.SIGKILL)
    assert "sequence" in waiting[0].error().message()
    held.release()
    gate.arrival().release()
    assert waiting[1].output() == 8
    assert "not open" in send(model, 1).error().message()


def test_a_sequence_ends_on_the_version_that_it_began_on(load):
    model = load(config(CONTROLS + PATIENT), BY_ROW)
    send(model, 1, 5, start=True).output()
    write_model(model.folder.parent, model.name, None, {"2/model.py": BY_ROW["1/model.py"]})
    head = f"POST /v2/repository/models/{model.name}/load HTTP/1.1\r\nhost: test\r\n\r\n"
    with model.server.connect() as loading:
        loading.sendall(head.encode())
        eventually(lambda: model.client.is_model_ready(model.name, "2"))
        assert send(model, 2, 1, start=True, end=True).output() == -1
        assert send(model, 1, 5, end=True).output() == -10
        assert b" 200 " in loading.recv(100)


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("iterative_sequence: true", "iterative sequences are not supported"),
        ('control_input { name: "S" }', "'S' must have one control"),
        ('control_input { name: "S" control { int32_false_true: 1 } }', "'S' needs two values"),
        ('control_input { name: "INPUT0" control {} }', "no other input has"),
        ('control_input { name: "S" control { kind: CONTROL_SEQUENCE_CORRID } }', "data_type"),
        ('state { input_name: "S" }', "'S' needs an output_name"),
        ("oldest { preferred_batch_size: 9 }", "preferred_batch_size"),
    ],
)
def test_a_wrong_block_is_refused(tmp_path, block, words):
    (fault,) = read_model(write_model(tmp_path, "m", config(block), BY_ROW)).faults
    assert words in fault
