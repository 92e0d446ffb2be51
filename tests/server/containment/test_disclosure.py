"""What the server keeps to itself: paths, stacks, secrets and prompts."""

import json

import numpy as np
import pytest

from headrace.core.redaction import for_client
from tests.backends.served_models import Model, python_model, refusal
from tests.server.running_server import RunningServer
from tests.tensor_models import echo_config, write_model

SECRETS = {"RAY_AUTH_TOKEN": "ray-0123456789", "HEADRACE_JOIN_SECRET": "join-0123456789abcdef"}
SECRETS["TRITON_CLOUD_CREDENTIAL_PATH"] = "cloud-0123456789.json"
ITS_OWN = {"STORE_PASSWORD": "open-sesame-42", "HF_TOKEN": "hf_0123456789"}
TELLTALE = """
    def execute(self, requests):
        if (text := first(requests[0])[0].decode()) == "variables":
            return [report(dict(os.environ))]
        try:
            raise ValueError(f"{text} is not in {__file__} under {os.environ['STORE_PASSWORD']}")
        except ValueError:
            if text != "stack":
                raise
            return [pb_utils.InferenceResponse(error=pb_utils.TritonError(traceback.format_exc()))]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    files = python_model(TELLTALE, "import traceback")
    folder = write_model(repository, "telltale", echo_config(["BYTES"]), files)
    flags = "--model-control-mode=explicit", "--load-model=telltale"
    with RunningServer("--model-store", repository, *flags, env=SECRETS | ITS_OWN) as server:
        yield Model(server.wait_until_ready(), "telltale", folder)


def text(words):
    return np.array([words], object)


def test_a_worker_inherits_none_of_the_servers_secrets(model):
    variables = json.loads(model(text("variables"))[0])
    assert ITS_OWN.items() <= variables.items()
    assert not set(SECRETS.values()) & set(variables.values())


@pytest.mark.parametrize("prompt", ["stack", "a private question"])
def test_a_models_error_tells_its_cause_and_the_log_has_no_prompt(model, prompt):
    told = refusal(model, text(prompt)).message()
    assert told.strip() == f"ValueError: {prompt} is not in model.py under <hidden>"
    if prompt != "stack":
        model.server.wait_for_output(r"ValueError\n(.*\n)+.*raise ValueError")
        assert prompt not in model.server.output


def test_a_failed_load_tells_no_path_outside_the_repository_either(model):
    code = {"1/model.py": "import json\nraise RuntimeError(f'{json.__file__} is wrong')"}
    write_model(model.folder.parent, "broken", echo_config(), code)
    cause = "broken/1/model.py, line 2: RuntimeError: __init__.py is wrong"
    assert refusal(model.client.load_model, "broken").message().endswith(f"load: {cause}")
    assert model.server.triton_http.get_model_repository_index()[0]["reason"] == cause


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ("cannot map /dev/shm/psm_12ab", "cannot map <path>"),
        ("no file '/tmp/my models/a.onnx'", "no file 'a.onnx'"),
        ("at ipc:///tmp/headrace-x/y: refused", "at ipc://<path>: refused"),
        ("bad\nException raised from f at a.cpp:1 (most recent call first):\nframe #0", "bad\n"),
        ("use /v2/models/a/infer, 1/2 or http://host/tmp/a", None),
    ],
)
def test_only_paths_and_stacks_are_taken_out(given, told):
    assert for_client(given) == (told or given)
