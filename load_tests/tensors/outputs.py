"""Checks that the servers do the same work. perf_analyzer never looks at an answer."""

from collections.abc import Mapping

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from load_tests.chat.results import BenchmarkError
from load_tests.tensors.models import Model, datatype_of
from load_tests.tensors.results import Load
from load_tests.tensors.servers import KEY_HEADER


def fetch_output(address: str, model: Model, load: Load) -> np.ndarray:
    library = tritonclient.http if load.protocol == "http" else tritonclient.grpc
    inputs = []
    for name, array in model.inputs.items():
        inputs.append(library.InferInput(name, [1, *array.shape], datatype_of(array)))
        inputs[-1].set_data_from_numpy(array[None])
    try:
        with library.InferenceServerClient(address) as client:
            # The HTTP client writes into the headers that it is given.
            result = client.infer(model.served_name(load.batching), inputs, headers={**KEY_HEADER})
        output = result.as_numpy(model.output)
    except (InferenceServerException, ValueError) as error:
        raise BenchmarkError(f"{model.name} failed over {load.protocol}: {error}") from error
    return np.empty(0) if output is None else output


def check_outputs(model: Model, outputs: Mapping[str, np.ndarray]) -> None:
    """`outputs` is by server."""
    first_server, first = next(iter(outputs.items()))
    for server, output in outputs.items():
        if output.shape != (1, *model.output_dims) or not output.any():
            raise BenchmarkError(f"{model.name} gave an empty or misshapen output on {server}")
        if not np.allclose(output, first, rtol=1e-3, atol=1e-4):
            raise BenchmarkError(f"{model.name} answers differently on {first_server} and {server}")
