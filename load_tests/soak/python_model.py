"""Doubles its input or, in a sequence, adds it to a tally. A negative number fails its batch."""

import os
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict) -> None:
        pids = Path(__file__).parents[3] / "pids"
        (link := pids / str(os.getpid())).symlink_to(str(os.getpid()))
        link.replace(pids / args["model_instance_name"])

    def execute(self, requests: list) -> list:
        # So that batches form, and hang-ups find requests both waiting and running.
        time.sleep(0.02)
        return [pb_utils.InferenceResponse(self.outputs(each)) for each in requests]

    def outputs(self, request: "pb_utils.InferenceRequest") -> list:
        given = {each.name(): each.as_numpy() for each in request.inputs()}
        if given["IN"].min() < 0:
            raise ValueError("a number is negative")
        if "BEFORE" not in given:
            return [pb_utils.Tensor("OUT", 2 * given["IN"])]
        return [pb_utils.Tensor(name, given["BEFORE"] + given["IN"]) for name in ("OUT", "AFTER")]
