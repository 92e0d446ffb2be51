"""The public surface, one fact a line. Run as a module, it adds the new ones to public.txt."""

import dataclasses
import json
import re
import tempfile
import tomllib
import typing
from pathlib import Path
from unittest.mock import Mock, patch

import typer
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from msgspec.inspect import type_info

import headrace
from headrace.access import key_file
from headrace.bench.report import Report
from headrace.cli import bench_plan, triton_flags
from headrace.cli.entry import app
from headrace.cli.flags import variable_of
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.layout import language
from headrace.repository.layout.serving_file import Serving
from headrace.repository.layout.unread_options import AS_IT_IS
from headrace.repository.placement import description
from headrace.repository.rollouts import shadow
from headrace.telemetry.inference import FailureReason
from headrace.telemetry.log_settings import FORMATS
from headrace.telemetry.metrics import Outcome
from headrace.text.forms import registry
from headrace.text.forms.registry import CALL_FORMS, REASONING_FORMS
from headrace.workers.environments import ENGINES, engine_named
from headrace_backends.contract.checkpoints import ALLOW_PICKLE
from headrace_backends.contract.kinds import BACKENDS, PLUG_IN_GROUP
from headrace_backends.plug_in import PlugInModel
from headrace_engines.contract import embedded_options, engine_pb2
from headrace_engines.contract.embedded_options import Options
from headrace_engines.embedded.native import targets
from headrace_engines.embedded.native.library import KERNELS_VARIABLE
from tests.manual import CHECKOUT
from tests.server.access.doors import cold_routes, http_routes, rpcs
from tests.surface.logs import audit_lines, log_fields
from tests.surface.metrics import metrics

FILE = Path(__file__).with_name("public.txt")

# These names are in no table, so they are found in the server's files.
_PATTERNS = {
    "header": ("**/*.py", r"x-headrace-[\w-]+|x-request-id"),
    "audit action": ("**/*.py", r'Rule\(Right\.\w+, "([\w.]+)"'),
    "span attribute": ("**/*spans.py", r'(?<!getLogger\()"(headrace\.[\w.]+)"'),
}


def pinned():
    return set(FILE.read_text().splitlines())


def current():
    parts = _routes, _admin, _spelt_in_source, _commands, _python, _names, _metrics, _files
    parts += _logs, _option_words, _engine_proto
    return {line for part in parts for line in part()}


def _routes():
    for method, path in http_routes():
        # Only the console reads these.
        if not path.startswith("/ui/data/"):
            yield f"http {_starred(path)} {method}"
    for path in rpcs():
        yield f"grpc {path}"


def _starred(path):
    return re.sub(r"{[^}]*}", "*", path)


def _admin():
    """The other routes' fields are OpenAI's, Anthropic's, Triton's or vLLM's."""
    for route in cold_routes():
        if not route.path.startswith("/admin/"):
            continue
        where = f"http {_starred(route.path_format)} {min(route.methods)}"
        yield from (f"{where} ?{each.name}" for each in route.dependant.query_params)
        if extra := route.openapi_extra:
            schema = extra["requestBody"]["content"]["application/json"]["schema"]
            yield from (f"{where} takes {key}" for key in schema["properties"])
        if route.response_model:
            kind, gives = type_info(route.response_model), "gives"
            if kind.cls.__name__.endswith("List"):
                (field,) = kind.fields
                kind, gives = field.type.item_type, f"gives {field.name}, each a"
            yield f"{where} {gives} {kind.cls.__name__}"
            yield from _keys(f"answer {kind.cls.__name__}", kind)


def _spelt_in_source():
    for kind, (files, pattern) in _PATTERNS.items():
        for path in Path(headrace.__file__).parent.glob(files):
            yield from (f"{kind} {name}" for name in re.findall(pattern, path.read_text()))


def _commands():
    yield from _command("headrace", typer.main.get_command(app))
    yield f"variable {KERNELS_VARIABLE}"
    # Not `targets()`, which has only this machine's.
    for each in vars(targets).values():
        if isinstance(each, targets.Target):
            yield f"variable {KERNELS_VARIABLE} = {each.name}"
    yield from (f"command headrace serve --log-format = {name}" for name in FORMATS)
    yield from (f"command headrace bench --sweep = {name}" for name in bench_plan._SWEPT)
    for name in triton_flags.NAMES:
        if name not in triton_flags.REFUSED:
            yield f"command headrace serve --{name} (Triton's)"
            yield f"variable {variable_of(name)}"
    for name, value in AS_IT_IS.items():
        yield f"command headrace serve --{name.replace('_', '-')} = {json.dumps(value)} (vLLM's)"


def _command(words, command):
    yield f"command {words}"
    for each in command.params:
        if not each.opts[0].startswith("-"):
            yield f"command {words} {each.name.upper()}"
        elif not each.hidden:
            for flag in (*each.opts, *each.secondary_opts):
                yield f"command {words} {flag}{'' if each.is_flag else ' VALUE'}"
            for choice in _choices(each.type_descriptor.annotation):
                yield f"command {words} {each.opts[0]} = {choice}"
            names = [each.envvar] if isinstance(each.envvar, str) else each.envvar or ()
            yield from (f"variable {name}" for name in names)
    for name, under in getattr(command, "commands", {}).items():
        yield from _command(f"{words} {name}", under)


def _choices(annotation):
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return parts
    return [choice for part in parts for choice in _choices(part)]


def _python():
    for name in headrace.__all__:
        yield f"export headrace.{name}"
    for field in dataclasses.fields(PlugInModel):
        yield f"plug-in {PLUG_IN_GROUP} model.{field.name}: {field.type}"
    for forms in (CALL_FORMS, REASONING_FORMS):
        for field in dataclasses.fields(forms.kind):
            if field.name in forms.plug_in_keys:
                is_needed = field.default is dataclasses.MISSING
                yield f"plug-in {forms.plug_in_group} {field.name}{' (required)' * is_needed}"


def _names():
    tables = {"backend": BACKENDS, "engine": ENGINES}
    for forms in (CALL_FORMS, REASONING_FORMS):
        tables[forms.title] = [*forms.built_in, registry._NONE]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    tables["extra"] = project["optional-dependencies"].keys() - {"dev"}
    for kind, table in tables.items():
        yield from (f"name of {kind} {name}" for name in table)
    yield f"name of engine tensorrt-llm = {engine_named('tensorrt-llm')}"
    for name, kind in BACKENDS.items():
        yield from (f"parameter of backend {name} {each}" for each in kind.parameters)


def _metrics():
    for name, kind, labels in metrics():
        yield f"metric {name} {kind} {{{', '.join(labels)}}}"
    words = {
        "headrace_requests_total outcome": Outcome,
        "headrace_rollout_shadow_total outcome": shadow.Result,
        "nv_inference_request_failure reason": FailureReason,
    }
    for label, literal in words.items():
        yield from (f"metric {label} = {word}" for word in typing.get_args(literal))


def _logs():
    yield from (f"log {kind} {name}" for kind, name in log_fields())
    for line in audit_lines():
        yield from (f"audit field {name}" for name in line)
        yield f"audit field outcome = {line['outcome']}"


def _files():
    for key in (*_keys_that_the_server_takes(), ALLOW_PICKLE):
        yield f"file model.json {key}"
    shapes = {"model.json": Options, "serving.toml": Serving, "bench's report": Report}
    shapes["plan's machine"] = description._Description
    for file, shape in shapes.items():
        yield from (f"file {file} {key[1:]}" for key in _keys("", type_info(shape)))
    yield f"file keys.toml version = {key_file.VERSION}"
    yield from _keys("file keys.toml keys.NAME", type_info(key_file.KeyEntry))


def _option_words():
    """With those that stand for another, such as `half`, or for the default."""
    tables = {
        "device": embedded_options._DEVICES,
        "dtype": embedded_options._DTYPES,
        "kv_cache_dtype": embedded_options._KV_CACHE_DTYPES,
    }
    for key, words in tables.items():
        yield from (f"file model.json {key} = {word}" for word in words)


def _keys(path, kind):
    """The keys under this one, and the words that each may be set to."""
    for field in getattr(kind, "fields", ()):
        yield (key := f"{path}.{field.encode_name}")
        yield from _keys(key, field.type)
    for value in getattr(kind, "values", ()):
        yield f"{path} = {value}"
    for each in getattr(kind, "types", ()):
        yield from _keys(path, each)
    if hasattr(kind, "item_type"):
        yield from _keys(path, kind.item_type)


def _keys_that_the_server_takes():
    """From model.json, before the engine is given the rest."""
    taken = []

    class Watched(dict):
        def pop(self, key, default):
            taken.append(key)
            return super().pop(key, default)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(language, "read_json_object", return_value=Watched(model="a/b")),
    ):
        (version := Path(folder, "m", "1")).mkdir(parents=True)
        (version / "model.json").touch()
        language.read_language_version(Mock(config=ModelConfig()), version, "embedded", Serving())
    return taken


def _engine_proto():
    file = FileDescriptorProto.FromString(engine_pb2.DESCRIPTOR.serialized_pb)
    yield f"proto package {file.package}"
    for service in file.service:
        for rpc in service.method:
            takes = "stream " * rpc.client_streaming + _short(rpc.input_type)
            gives = "stream " * rpc.server_streaming + _short(rpc.output_type)
            yield f"proto {service.name}.{rpc.name}({takes}) returns ({gives})"
    for enum in file.enum_type:
        for value in enum.value:
            yield f"proto {enum.name}.{value.name} = {value.number}"
    for message in file.message_type:
        yield from _message("proto ", message)


def _message(prefix, message):
    yield prefix + message.name
    for field in message.field:
        label = "repeated " * (field.label == field.LABEL_REPEATED)
        if field.HasField("oneof_index"):
            label = "optional " if field.proto3_optional else "oneof "
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        kind = _short(field.type_name) or scalar
        yield f"{prefix}{message.name}.{field.name} = {field.number}: {label}{kind}"
    for nested in message.nested_type:
        yield from _message(f"{prefix}{message.name}.", nested)


def _short(type_name):
    return type_name.rpartition(".")[2]


if __name__ == "__main__":
    # It drops no line, so that a break cannot pass as an addition.
    FILE.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())))
