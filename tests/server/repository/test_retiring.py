"""A version that has retired leaves nothing in the server's memory."""

import sys

from tests.server.repository.adders import PYTHON_ADDER, TENSORS
from tests.server.running_server import RunningServer
from tests.tensor_models import write_model

TELLING_SERVER = """
import runpy
from headrace.repository.tensor_model import TensorModel

TensorModel.__del__ = lambda model: print(model.name, "is freed", flush=True)
runpy.run_module("headrace", run_name="__main__")
"""


def test_a_version_that_was_loaded_at_the_start_is_freed(tmp_path):
    write_model(tmp_path, "first", TENSORS, {"1/model.py": PYTHON_ADDER})
    flags = ("--model-store", tmp_path, "--model-control-mode=explicit", "--load-model=first")
    with RunningServer(*flags, program=(sys.executable, "-c", TELLING_SERVER)) as server:
        server.wait_until_ready().triton_http.unload_model("first")
        server.wait_for_output("first is freed")
