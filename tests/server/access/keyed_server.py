"""One server with a key file, to which each test adds the keys that it needs."""

import json
import secrets

import numpy as np
import pytest
from safetensors.numpy import save_file

from headrace.access import key_file
from headrace_backends.contract import encoders
from tests.backends.served_models import python_model
from tests.server.pipelines.conftest import front_config
from tests.server.pipelines.ensembles import ensemble
from tests.server.running_server import RunningServer, eventually
from tests.tensor_models import ECHO, echo_config, write_model

CACHED = "response_cache { enable: true }"
# It calls whichever model the request names, which is how a pipeline could be misused.
ROUTER = """
    def execute(self, requests):
        (request,) = requests
        given = json.loads(request.parameters())
        if "unload" in given:
            pb_utils.unload_model(given["unload"])
        inputs = request.inputs()
        if given["to"] == "tiny":
            inputs = [pb_utils.Tensor("text_input", np.array(["Hello"], object))]
        response = pb_utils.InferenceRequest(model_name=given["to"], inputs=inputs).exec()
        if response.has_error():
            return [pb_utils.InferenceResponse(error=response.error())]
        return [answer(first(request))]
"""
# It keeps a sum for each sequence's id.
SUMMER = """
    sums = {}

    def execute(self, requests):
        (request,) = requests
        id = request.correlation_id()
        self.sums[id] = first(request) + (0 if request.flags() & 1 else self.sums[id])
        return [answer(self.sums[id])]
"""
EMBEDDER = f"""
    def execute(self, requests):
        row = pb_utils.Tensor("{encoders.EMBEDDING}", np.ones(2, "f"))
        return [pb_utils.InferenceResponse([row], parameters={{"{encoders.PROMPT_TOKENS}": 5}})]
"""
EMBEDDER_CONFIG = f"""
    backend: "python"
    input {{ name: "{encoders.TEXT}" data_type: TYPE_STRING dims: 1 }}
    output {{ name: "{encoders.EMBEDDING}" data_type: TYPE_FP32 dims: 2 }}
"""
SEQUENCES = """
    sequence_batching { max_sequence_idle_microseconds: 100000000
                        oldest { max_candidate_sequences: 4 } }
"""


def save_adapter(folder, checkpoint):
    config = json.loads((checkpoint / "config.json").read_text())
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    name = "base_model.model.model.layers.0.mlp.up_proj"
    shapes = {f"{name}.lora_A.weight": (2, hidden), f"{name}.lora_B.weight": (inner, 2)}
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["up_proj"]}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    weights = {key: np.zeros(shape, "f") for key, shape in shapes.items()}
    save_file(weights, folder / "adapter_model.safetensors")
    return str(folder)


def write_models(repository, checkpoint):
    options = {"model": str(checkpoint), "dtype": "float32", "kv_cache_memory_bytes": 1 << 26}
    adapter = save_adapter(repository.parent / "adapter", checkpoint)
    files = {
        "1/model.json": json.dumps(options | {"max_num_seqs": 1}),
        "1/multi_lora.json": json.dumps({"north": adapter, "south": adapter}),
    }
    write_model(repository, "tiny", 'backend: "embedded"', files)
    write_model(repository, "front", front_config(), {})
    write_model(repository, "echo", echo_config() + CACHED, {"1/model.py": ECHO})
    write_model(repository, "secret", ensemble(("echo", "INPUT0", "OUTPUT0")), {})
    write_model(repository, "outer", ensemble(("router", "INPUT0", "OUTPUT0"), extra=CACHED), {})
    calls = {"serving.toml": 'calls = ["echo", "tiny"]'}
    write_model(repository, "router", echo_config(), python_model(ROUTER) | calls)
    write_model(repository, "embedder", EMBEDDER_CONFIG, python_model(EMBEDDER))
    write_model(repository, "summer", echo_config() + SEQUENCES, python_model(SUMMER))


class KeyedServer(RunningServer):
    def __init__(self, folder):
        self.key_file, self.audit_log = folder / "keys.toml", folder / "audit.jsonl"
        self.key_file.write_text("version = 1\n")
        super().__init__(
            f"--model-repository={folder / 'models'}",
            *("--model-control-mode=explicit", "--load-model=*", "--allow-client-shm"),
            *("--cache-config=local,size=1000000", f"--lora-directory={folder}"),
            *(f"--key-file={self.key_file}", f"--audit-log={self.audit_log}"),
            api_key="of-the-flag",
        )

    def add_key(self, name=None, **fields):
        """Its headers, once the server knows it."""
        key = secrets.token_hex(16)
        fields["sha256"] = key_file.digest_of(key.encode())
        key_file.add_key(self.key_file, name or f"key-{secrets.token_hex(4)}", fields)
        headers = {"authorization": f"Bearer {key}"}
        eventually(lambda: self.knows(headers))
        return headers

    def knows(self, headers):
        return self.http.get("/v2/logging", headers=headers).status_code != 401

    def infer(self, model, headers, value=1.0, **parameters):
        tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1], "data": [value]}
        body = {"inputs": [tensor], "parameters": parameters}
        return self.http.post(f"/v2/models/{model}/infer", json=body, headers=headers)

    def openai_as(self, headers):
        return self.openai.with_options(api_key=headers["authorization"].split()[1])


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, tiny_checkpoint):
    folder = tmp_path_factory.mktemp("keyed")
    write_models(folder / "models", tiny_checkpoint)
    with KeyedServer(folder) as running:
        yield running.wait_until_ready()
