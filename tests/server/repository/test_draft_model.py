"""`speculative_config` in a repository's files, and on the command line."""

import json
import shutil

import pytest

from tests.server.running_server import run_headrace
from tests.tensor_models import write_model

SAMPLED = {"tokens": 120, "temperature": 0.1, "seed": 5}


def test_a_draft_beside_model_json_changes_no_answer(
    start_server, server, tiny_checkpoint, tmp_path
):
    options = {
        "model": str(tiny_checkpoint),
        "dtype": "float32",
        "kv_cache_memory_bytes": 64 << 20,
        "speculative_config": {"model": "draft"},
    }
    files = {"1/model.json": json.dumps(options)}
    shutil.copytree(
        tiny_checkpoint, write_model(tmp_path, "tiny", 'backend: "embedded"', files) / "1/draft"
    )
    guessing = start_server("--model-repository", tmp_path)
    assert guessing.long_answer(**SAMPLED) == server.long_answer(**SAMPLED)
    assert guessing.metric("generated_tokens_total") == 120
    assert "loading the draft model" in guessing.output


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{method: ngram}", "is not JSON"),
        ('{"method": "medusa"}', "one of ngram, draft_model"),
        ('{"model": "./nowhere"}', "there is no folder"),
    ],
)
def test_a_wrong_speculative_config_stops_the_start(tiny_checkpoint, config, cause):
    done = run_headrace("serve", tiny_checkpoint, "--speculative-config", config)
    assert done.returncode
    assert cause in done.stderr
