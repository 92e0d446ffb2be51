"""A repository with every kind of model that the console treats apart."""

from tests.backends.served_models import python_model
from tests.server.text.scripted import engine_flag, save_checkpoint
from tests.tensor_models import ECHO, REPEATER, REPEATER_CONFIG, echo_config, write_model

MARKUP = '<img src=x onerror="document.title=1"><b>bold'
ODD_NAME = f"{MARKUP} 'é' 100% #1?&"
DATATYPES = ("INT64", "UINT64", "FP32", "BOOL", "BYTES")

_BROKEN = f"""
    def initialize(self, args):
        raise ValueError({MARKUP!r})

    def execute(self, requests):
        pass
"""
_ADDER = """
    def execute(self, requests):
        return [answer(first(request) + {}) for request in requests]
"""
_WATCHED = """
[rollout]
mode = "shadow"
percent = 100
stable = 1
candidate = 2

[objectives]
error_rate = 0.01

[drift]
window = 50
samples_per_sec = 1000
"""


def write_repository(folder):
    """Gives the flags that serve it."""
    repository = folder / "models"
    two_workers = 'backend: "embedded" instance_group { count: 2 kind: KIND_CPU }'
    save_checkpoint(write_model(repository, "scripted", two_workers, {}) / "1")
    write_model(repository, ODD_NAME, echo_config(DATATYPES, (2,), 4), {"1/model.py": ECHO})
    write_model(repository, "repeater", REPEATER_CONFIG, {"1/model.py": REPEATER})
    write_model(repository, "broken", echo_config(), python_model(_BROKEN))
    adders = {f"{n}/model.py": python_model(_ADDER.format(n))["1/model.py"] for n in (1, 2)}
    write_model(repository, "adder", echo_config(dims=(1,)), adders | {"serving.toml": _WATCHED})
    flags = f"--model-repository={repository}", f"--state-directory={folder / 'state'}"
    return *flags, "--exit-on-error=false", engine_flag(folder)
