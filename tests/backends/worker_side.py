"""A backend in the test's own process, for the cases that are not worth a framework's start."""

from types import SimpleNamespace

from headrace.core.config_json import config_from_json, config_to_json
from headrace.repository.layout.reading import read_model
from headrace.repository.tensor_instances import with_defaults
from headrace_backends.interface import ModelSpec
from headrace_backends.loading import backend_for
from tests.tensor_models import write_model


def tensor(side, name, datatype="FP32", dims=(4,), more=""):
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype} dims: {list(dims)} {more} }}\n'


def parameters(**values):
    entry = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}\n'
    return "".join(entry.format(*pair) for pair in values.items())


class OpenBackend:
    def __init__(self, spec):
        self._backend = backend_for(spec)
        self.config = config_to_json(config_from_json(self._backend.complete_config()))
        self._backend.start(self.config)

    def batch(self, *inputs):
        wanted = [entry["name"] for entry in self.config["output"]]
        requests = [SimpleNamespace(inputs=each, outputs=wanted, parameters={}) for each in inputs]
        responses = self._backend.execute(requests)
        for error in filter(None, (response.error for response in responses)):
            raise error
        return [response.outputs for response in responses]

    def __call__(self, **inputs):
        return self.batch(inputs)[0]


def open_backend(repository, config_text, files, *, threads=1, kind="CPU"):
    """`files` are those of the version."""
    version = {f"1/{name}": content for name, content in files.items()}
    reading = read_model(write_model(repository, "model", config_text, version))
    assert (reading.faults, reading.unused) == ([], {})
    (source,) = reading.sources
    place = source.backend, source.name, 1, str(source.folder), str(source.file)
    config = config_to_json(with_defaults(source, 0))
    return OpenBackend(ModelSpec(*place, config, True, 4, "model_0", kind, 0, threads))
