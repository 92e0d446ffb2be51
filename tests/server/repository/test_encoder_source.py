import asyncio

import pytest

from headrace.cli.model_flags import ModelFlags
from headrace.core.errors import OperatorError
from headrace.repository.encoder_source import outlined


@pytest.fixture
def encoder(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["BertModel"]}')
    return lambda **flags: asyncio.run(outlined(ModelFlags(**flags).source(str(tmp_path), ())))


def test_an_encoder_takes_the_flags_that_it_has_a_setting_for(encoder):
    config = encoder(replicas=2, max_num_seqs=16, max_model_len=128).config_file.config
    assert (config.instance_group[0].count, config.max_batch_size) == (2, 16)
    assert config.parameters["max_length"].string_value == "128"


@pytest.mark.parametrize(
    "flags",
    [
        {"prefill_replicas": 1},
        {"max_replicas": 2},
        {"replicas": 0},
        {"tool_call_parser": "hermes"},
        {"reasoning_parser": "qwen3"},
        {"lora_modules": ["sql=org/sql"]},
        {"quantization": "int8"},
    ],
)
def test_an_encoder_refuses_an_llms_flag_by_name(encoder, flags):
    (name,) = flags
    with pytest.raises(OperatorError, match=f"--{name.replace('_', '-')}( 0)? is for LLMs"):
        encoder(**flags)
