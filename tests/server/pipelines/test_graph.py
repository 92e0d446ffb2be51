import pytest
from google.protobuf import text_format

from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.signature import Signature
from headrace.pipelines import graph
from headrace.pipelines.waits import Wait, Waits
from headrace.repository.layout.reading import read_model
from tests.server.pipelines.ensembles import ensemble
from tests.tensor_models import echo_config, write_model


@pytest.mark.parametrize(
    ("steps", "line", "words"),
    [
        ([("a", "X", "OUTPUT0")], 7, "step 1 ('a') takes 'X', but there are only 'INPUT0'"),
        ([("a", "INPUT0", "X")], 5, "no step gives 'OUTPUT0'"),
        ([("a", "INPUT0", "OUTPUT0")] * 2, 11, "from both step 1 ('a') and step 2 ('a')"),
        (
            [("a", "X", "OUTPUT0"), ("b", "OUTPUT0", "X")],
            7,
            "step 1 ('a') -> step 2 ('b') -> step 1",
        ),
        ([("", "INPUT0", "OUTPUT0")], 7, "needs a model_name"),
    ],
)
def test_a_broken_graph_is_refused_with_its_line(tmp_path, steps, line, words):
    (fault,) = read_model(write_model(tmp_path, "e", ensemble(*steps), {})).faults
    assert f"config.pbtxt, line {line}: " in fault
    assert words in fault


@pytest.mark.parametrize(
    ("step", "maps", "words"),
    [
        (
            echo_config(["INT32"]),
            (),
            "'INPUT0' is FP32 [-1, 4] in the request and INT32 [-1] in step",
        ),
        (echo_config(dims=[5], max_batch_size=8), (), "FP32 [-1, 5] in step 1 ('a')"),
        (echo_config(dims=[4], max_batch_size=2), (), "takes at most 2"),
        (echo_config(["FP32"] * 2, [4], 8), (), "needs its input 'INPUT1'"),
        (echo_config(dims=[4]), ("INPUT0", {"Y": "OUTPUT0"}), "has no output 'Y'"),
        (echo_config(dims=[-1], max_batch_size=8), (), None),
        (echo_config(dims=[-1, 4]), (), None),
        (echo_config(dims=[4]), (), None),
    ],
)
def test_steps_must_agree_with_their_neighbours(step, maps, words):
    text = ensemble(("a", *(maps or ("INPUT0", "OUTPUT0"))), dims=[4], max_batch_size=8)
    own, other = (text_format.Parse(each, ModelConfig()) for each in (text, step))
    steps = dict.fromkeys(graph.steps_of(own), Signature.of(other))
    faults = [fault for _, fault in graph.faults_of_joins(Signature.of(own), steps)]
    assert any(words in fault for fault in faults) if words else not faults


def test_a_wait_is_refused_only_if_no_instance_could_end_it():
    waits = Waits()
    for instance in ("a0", "a1", "b0"):
        waits.add_instance(instance[0], instance)
    first = Wait("a0", ["b", "other"], ())
    second = Wait("b0", ["a"], [first])
    assert all(map(waits.begin, (first, second)))
    for models, serves in ((["b"], ()), (["a"], ()), (["b"], [second])):
        assert not waits.begin(Wait("a1", models, serves))
    waits.end(first)
    assert not waits.begin(Wait("a1", ["b"], [second]))
    assert waits.begin(Wait("a1", ["b"], ()))
