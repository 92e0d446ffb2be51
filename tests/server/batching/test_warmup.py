import json

import numpy as np
import pytest

from tests.backends.served_models import python_model, refusal
from tests.tensor_models import ECHO, echo_config

RECORDER = python_model("""
    seen = []

    def execute(self, requests):
        self.seen.append([repr(first(request).tolist()) for request in requests])
        return [report(self.seen[:-1]) for _ in requests]
""")


def warmup(data, datatype="INT8", more=""):
    given = f'key: "INPUT0" value {{ data_type: TYPE_{datatype} dims: [2] {data} }}'
    return f'model_warmup {{ name: "first" {more} inputs {{ {given} }} }}\n'


def test_samples_run_in_their_batches_before_any_request_and_are_not_counted(load):
    config = (
        echo_config(["INT8"], max_batch_size=4)
        + warmup("zero_data: true", more="batch_size: 3 count: 2")
        + warmup('input_data_file: "pair"')
        + warmup("random_data: true")
    )
    model = load(config, RECORDER | {"warmup/pair": b"\x07\x08"})
    *fixed, (random,) = json.loads(model(np.ones((1, 1), np.int8))[0])
    assert fixed == [["[[0, 0]]"] * 3, ["[[0, 0]]"] * 3, ["[[7, 8]]"]]
    assert np.shape(json.loads(random)) == (1, 2)
    assert model.batches() == {1: 1}


def test_every_instance_is_warmed(load, tmp_path):
    files = python_model(f"""
        def execute(self, requests):
            open("{tmp_path}/" + str(os.getpid()), "w").write(repr(first(requests[0]).tolist()))
            return [answer(first(requests[0]))]
    """)
    config = echo_config(["BYTES"]) + "instance_group { count: 2 kind: KIND_CPU }"
    load(config + warmup("random_data: true", "STRING"), files)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["[b'', b'']"] * 2


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (
            warmup("zero_data: true", "FP32"),
            "'first' failed: Input 'INPUT0' must have the datatype",
        ),
        (warmup('input_data_file: "short"'), "does not hold 2 elements of INT8"),
    ],
    ids=["datatype", "file"],
)
def test_a_bad_sample_fails_the_load(load, sample, reason):
    files = {"1/model.py": ECHO, "warmup/short": b"1"}
    assert reason in refusal(load, echo_config(["INT8"]) + sample, files).message()
