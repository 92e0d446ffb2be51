"""The soak's repository. Each kind of model has a twin that is reloaded again and again, while the
first keeps its counters, and one of its two workers, from start to end."""

import json
import shutil
from pathlib import Path

from load_tests.random_llama import save_random_llama
from load_tests.repository import write_files

CHAT, DOUBLE, TALLY, CHAIN = "chat", "double", "tally", "chain"
SEQUENCE_IDLE_S = 5

_TENSORS = """
max_batch_size: 8
input { name: "IN" data_type: TYPE_INT32 dims: [-1] }
output { name: "OUT" data_type: TYPE_INT32 dims: [-1] }
"""
_SEQUENCES = f"""
sequence_batching {{
  max_sequence_idle_microseconds: {SEQUENCE_IDLE_S * 10**6}
  oldest {{ max_candidate_sequences: 32 }}
  state {{
    input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_INT32 dims: [1]
    initial_state {{ name: "zero" data_type: TYPE_INT32 dims: [1] zero_data: true }}
  }}
}}
"""
_STEP = """step {{ model_name: "{}" model_version: -1
  input_map {{ key: "IN" value: "{}" }} output_map {{ key: "OUT" value: "{}" }} }}"""


def twin(model: str) -> str:
    return f"{model}-reloaded"


def write_repository(folder: Path) -> None:
    save_random_llama(folder / "llama")
    options = {
        "model": str(folder / "llama"),
        "dtype": "float32",
        "num_threads": 1,
        "max_model_len": 768,
        # Little room, so that requests queue, and blocks are evicted and preempted.
        "max_num_seqs": 6,
        "kv_cache_memory_bytes": 1 << 20,
    }
    chat = {"1/model.json": json.dumps(options)}
    python = {"1/model.py": Path(__file__).with_name("python_model.py").read_text()}
    kinds = {
        CHAT: ('backend: "embedded"', chat),
        DOUBLE: (f'backend: "python" {_TENSORS} dynamic_batching {{}}', python),
        TALLY: (f'backend: "python" {_TENSORS} {_SEQUENCES}', python),
    }
    for kind, (config, files) in kinds.items():
        for name, count in ((kind, 2), (twin(kind), 1)):
            group = f"instance_group {{ count: {count} kind: KIND_CPU }}"
            write_files(folder / "models" / name, files | {"config.pbtxt": f"{config}\n{group}"})
    steps = _STEP.format(twin(DOUBLE), "IN", "HALF") + _STEP.format(twin(DOUBLE), "HALF", "OUT")
    chain = f'platform: "ensemble" {_TENSORS} ensemble_scheduling {{ {steps} }}'
    write_files(folder / "models" / CHAIN, {"config.pbtxt": chain, "1/empty": ""})
    (folder / "pids").mkdir()


def add_version(folder: Path, model: str) -> int:
    versions = folder / "models" / model
    version = 1 + max(int(each.name) for each in versions.iterdir() if each.is_dir())
    shutil.copytree(versions / "1", versions / str(version))
    return version


def instance_pids(folder: Path, model: str) -> list[int]:
    """Of a Python model, as its instances last wrote them."""
    return [int(each.readlink().name) for each in sorted(folder.glob(f"pids/{model}_*"))]
