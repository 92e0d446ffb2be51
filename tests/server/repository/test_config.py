import re

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as triton

from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.reading import read_model
from tests.tensor_models import write_model

INPUT = 'input { name: "x" data_type: TYPE_FP32 dims: [4] }\n'


@pytest.fixture
def read(tmp_path):
    def read(config, files=("1/model.onnx",), **options):
        files = files if isinstance(files, dict) else dict.fromkeys(files, "")
        return read_model(write_model(tmp_path, "m", config, files), **options)

    return read


def schema_of(message, path=""):
    for field in message.fields:
        values = field.enum_type and {each.name: each.number for each in field.enum_type.values}
        group = field.containing_oneof and field.containing_oneof.name
        yield f"{path}{field.name}", (field.number, field.type, field.is_repeated, group, values)
        if field.message_type:
            yield from schema_of(field.message_type, f"{path}{field.name}.")


def fill(message):
    """Sets every field. Of those that exclude each other, the last stays."""
    for field in message.DESCRIPTOR.fields:
        held = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if value.message_type:
                fill(held[sample_of(key)])
            else:
                held[sample_of(key)] = sample_of(value)
        elif field.message_type:
            fill(held.add() if field.is_repeated else held)
        elif field.is_repeated:
            held.append(sample_of(field))
        else:
            setattr(message, field.name, sample_of(field))
    return message


def sample_of(field):
    if field.enum_type:
        return field.enum_type.values[-1].number
    return {field.TYPE_STRING: "a", field.TYPE_BOOL: True}.get(field.type, 1)


def test_the_schema_has_every_field_of_tritons():
    ours, theirs = (dict(schema_of(each.DESCRIPTOR)) for each in (ModelConfig, triton.ModelConfig))
    assert {name: ours.get(name) for name in theirs} == theirs


def test_a_file_with_every_field_parses(tmp_path):
    whole = fill(triton.ModelConfig())
    (path := tmp_path / "config.pbtxt").write_text(text_format.MessageToString(whole))
    assert triton.ModelConfig.FromString(ConfigFile.read(path).config.SerializeToString()) == whole


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_marks_line_endings_comments_and_tabs_change_nothing(read, encoding):
    config = (
        '# é {\r\nmax_batch_size:\t8  # "\r\n'
        'output [\r\n\t{ name: "y", dims: [ 2 ]; label_filename: "labels.txt" }\r\n]'
    )
    texts = {
        "config.pbtxt": config,
        "labels.txt": "café \r\n \r\nhot dog\r\n\r\n",
        "1/model.onnx": "",
    }
    (source,) = read(None, {name: text.encode(encoding) for name, text in texts.items()}).sources
    assert source.config_file.config.max_batch_size == 8
    assert source.labels == {"y": ["café", " ", "hot dog"]}


@pytest.mark.parametrize(
    ("config", "file", "backend"),
    [
        (None, "model.onnx", "onnxruntime"),
        (None, "model.py", "python"),
        ('platform: "onnxruntime_onnx"', "model.onnx", "onnxruntime"),
        ('default_model_filename: "net.onnx"', "net.onnx", "onnxruntime"),
        ('parameters { key: "engine_dir" value {} }', "model.py", "python"),
    ],
)
def test_the_backend_is_known_by_the_models_file(read, config, file, backend):
    (source,) = read(config, [f"1/{file}", "1/model.yaml"][: 1 + (backend == "python")]).sources
    assert (source.backend, source.file.name) == (backend, file)


def test_a_named_file_chooses_the_backend_before_those_beside_it(read):
    (source,) = read('default_model_filename: "run.py"', ["1/run.py", "1/model.onnx"]).sources
    assert source.backend == "python"


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", [10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { latest { num_versions: 9 } }", [0, 2, 10]),
        ("version_policy { all {} }", [0, 2, 10]),
        ("version_policy { specific { versions: [10, 0] } }", [0, 10]),
    ],
)
def test_a_policy_chooses_among_the_folders_that_are_numbers(read, policy, versions):
    folders = ("0", "2", "10", "011", "12.tmp", ".13", "-14", "１５")
    reading = read(policy, [*(f"{name}/model.onnx" for name in folders), "16"])
    assert [source.version for source in reading.sources] == versions


def test_a_named_configuration_is_preferred_where_there_is_one(read):
    files = {"1/model.onnx": "", "configs/big.pbtxt": "max_batch_size: 64"}
    readings = [read("max_batch_size: 2", files, config_name=name) for name in ("big", "other")]
    assert [each.sources[0].config_file.config.max_batch_size for each in readings] == [64, 2]


def test_what_is_acted_on_depends_on_the_backend(read):
    config = """optimization { graph { level: 1 } cuda { graphs: true } }
        parameters { key: "intra_op_thread_count" value { string_value: "1" } }
        parameters { key: "mine" value { string_value: "1" } }
        input [ { name: "a" }, { name: "b" is_shape_tensor: true } ]
    """
    files = ["1/model.onnx", "1/model.py"]
    both = {"optimization.cuda", "input.is_shape_tensor"}
    assert set(read(config + 'backend: "python"', files).unused) == both | {"optimization.graph"}
    assert set(read(config + 'backend: "onnxruntime"', files).unused) == both | {"parameters.mine"}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("input { data_type: TYPE_FLOAT }", "'TYPE_FLOAT' is not a value .* TYPE_FP32"),
        ("max_batch_size: ${max_batch_size}", "template's blank"),
        ("// the output", "must start with #"),
        ("name: “m”", "typographic quotes"),
        ("max_batch_size: 1 max_batch_size: 2", "given twice"),
        ("max_batch_size: -1", "0, for no batch axis"),
        (INPUT, "a name of its own"),
        ('output { name: "y" dims: [-2] }', "output 'y': a size must be"),
        ('output { name: "y" dims: [4] reshape { shape: [3] } }', "as many elements"),
        ('output { name: "y" label_filename: "labels.txt" }', "cannot read .*labels.txt"),
        ('output { name: "y" label_filename: "../labels.txt" }', "outside the model's folder"),
        ('default_model_filename: "../../other/1/model.onnx"', "outside the model's folder"),
        ("max_batch_size: 4 dynamic_batching { preferred_batch_size: 8 }", "from 1 to max_batch"),
        ("dynamic_batching { priority_levels: 2 }", "set default_priority_level"),
        ("instance_group { passive: true }", "every instance is passive"),
        ("version_policy { latest {} }", "num_versions must be"),
        ("version_policy { specific { versions: [1, 7] } }", "no folder for version 7"),
        ("sequence_batching {} response_cache { enable: true }", "cannot be cached"),
        ('model_warmup { inputs { key: "x" value { dims: [-1] } } }', "needs a data_type"),
    ],
)
def test_a_fault_has_its_file_line_and_fix(read, config, cause):
    reading = read(INPUT + config)
    (fault,) = reading.faults
    assert re.search(rf"m/config\.pbtxt, line 2: .*{cause}", fault)
    assert not reading.sources
