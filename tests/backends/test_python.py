"""Models that were written for Triton's Python backend."""

import json

import ml_dtypes
import numpy as np
import pytest

from tests.backends.served_models import floats, python_model, refusal
from tests.server.running_server import eventually
from tests.tensor_models import ECHO, echo_config

ONE = floats(1)
TEXT = echo_config(["BYTES"])
QUESTION = np.array([b"?"], object)
FULL_BATCHES = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"


def reported(model, **options):
    return json.loads(model(QUESTION, **options)[0])


def test_every_datatype_comes_back_as_it_went(load):
    integers = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
    arrays = {
        **{
            n: np.array([np.iinfo(n.lower()).min, np.iinfo(n.lower()).max], n.lower())
            for n in integers
        },
        **{f"FP{bits}": np.array([np.nan, -1.5], f"float{bits}") for bits in (16, 32, 64)},
        "BOOL": np.array([True, False]),
        "BF16": np.array([1.5, -2], ml_dtypes.bfloat16),
        "BYTES": np.array([b"\xff\0", b""], object),
    }
    model = load(echo_config(list(arrays)), {"1/model.py": ECHO})
    for length in (2, 0):
        sent = {f"INPUT{n}": array[:length] for n, array in enumerate(arrays.values())}
        outputs = model.infer(sent)
        for name, array in sent.items():
            np.testing.assert_array_equal(outputs[name.replace("IN", "OUT")], array)
    assert list(model.infer(sent, outputs=["OUTPUT3"])) == ["OUTPUT3"]


def test_large_tensors_in_flight_together_keep_their_values(load):
    model = load(echo_config(["INT32"]), {"1/model.py": ECHO})
    sizes = [150_000, 3, 3_000_000, 4097, 150_000] * 4
    sent = [np.arange(n, size + n, dtype=np.int32) for n, size in enumerate(sizes)]
    for array, answer in [(array, model.start(array)) for array in sent]:
        assert np.array_equal(answer.output(), array)


def test_outputs_may_be_views_in_any_order_of_bytes_or_text(load):
    files = python_model("""
        def execute(self, requests):
            grid = np.arange(4096, dtype=np.float32).reshape(64, 64)
            forms = [grid.T, grid.astype(">f4"), np.ma.array(grid), np.array([["é", "ab"]])]
            return [answer(forms[int(first(requests[0]).item())])]
    """)
    model = load(echo_config(dims=[-1, -1]), files)
    grid = np.arange(4096).reshape(64, 64)
    for form, expected in enumerate([grid.T, grid, grid, [["é".encode(), b"ab"]]]):
        np.testing.assert_array_equal(model(floats([form])), np.array(expected, object))


def test_an_empty_tensor_too_large_for_numpy_harms_nobody(load):
    model = load(echo_config(dims=[-1, -1, -1]), {"1/model.py": ECHO})
    worker = model.server.worker
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [0, 2**40, 2**40], "data": []}
    response = model.server.http.post(f"/v2/models/{model.name}/infer", json={"inputs": [tensor]})
    assert response.status_code == 400
    assert model(floats([[1]])) == 1
    assert model.server.worker == worker


def test_the_model_sees_reshaped_inputs_and_the_client_reshaped_outputs(load):
    config = """
        backend: "python" max_batch_size: 4
        input { name: "INPUT0" data_type: TYPE_FP32 dims: [-1, 4] reshape { shape: [-1, 2, 2] } }
        output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
    """
    files = python_model("""
        def execute(self, requests):
            assert first(requests[0]).shape == (2, 3, 2, 2)
            return [answer(first(requests[0]).sum((1, 2, 3)))]
    """)
    assert load(config, files)(np.ones((2, 3, 4), np.float32)).tolist() == [[12], [12]]


def test_initialize_is_told_of_the_model_and_finalize_runs_at_its_unloading(load, tmp_path):
    files = python_model(f"""
        def initialize(self, args):
            self.args = args

        def execute(self, requests):
            return [report([self.args, pb_utils.get_model_dir()])]

        def finalize(self):
            open("{tmp_path}/finalized", "w").close()
    """)
    model = load(TEXT + 'instance_group { name: "group" kind: KIND_CPU }', files)
    arguments, model_dir = reported(model)
    assert json.loads(arguments.pop("model_config")) == model.config()
    assert arguments == {
        "model_name": model.name,
        "model_version": "1",
        "model_repository": str(model.folder),
        "model_instance_name": "group_0",
        "model_instance_kind": "CPU",
        "model_instance_device_id": "0",
    }
    assert model_dir == str(model.folder / "1")
    model.unload()
    eventually((tmp_path / "finalized").exists)


def test_a_model_imports_the_files_beside_it_and_leaves_no_cache_among_them(load):
    files = python_model(
        "def execute(self, requests): return [report([near.N, relative.N, above.N, part.N])]",
        "import near, above\nfrom . import relative\nfrom package import part",
    )
    modules = ["1/near.py", "1/relative.py", "above.py", "1/package/part.py"]
    model = load(TEXT, files | {path: f"N = {n}" for n, path in enumerate(modules)})
    assert reported(model) == [0, 1, 2, 3]
    assert not list(model.folder.rglob("__pycache__"))


COMPLETING = python_model("""
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "INPUT0", "data_type": "TYPE_FP32", "dims": [1]})
        config.add_input({"name": "MORE", "data_type": "TYPE_BOOL", "dims": [1], "optional": True})
        config.add_output({"name": "OUTPUT0", "data_type": "TYPE_FP32", "dims": [1]})
        config.set_max_batch_size(8)
        config.set_dynamic_batching()
        return config

    def execute(self, requests):
        return [answer(first(request)) for request in requests]
""")


def test_a_model_completes_its_own_configuration(load):
    model = load(None, COMPLETING)
    config = model.config()
    assert (config["max_batch_size"], "dynamic_batching" in config) == (8, True)
    assert [(i["name"], i["optional"]) for i in config["input"]] == [
        ("INPUT0", False),
        ("MORE", True),
    ]
    assert model(floats([5])) == 5


def test_a_model_cannot_contradict_its_configuration(load):
    message = refusal(load, echo_config(["INT32"], [1]), COMPLETING).message()
    assert "data_type TYPE_INT32, but the model gives it TYPE_FP32" in message


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\ndef broken(:", "model.py, line 2: "),
        ("import no_such_module", "model.py, line 1: ModuleNotFoundError"),
        ("class Model: ...", "has no class TritonPythonModel"),
        (ECHO + "    def initialize(self, args): args['typo']", "line 16: KeyError: 'typo'"),
        ("import os; os._exit(7)", "exited with status 7 while loading"),
    ],
    ids=["syntax", "import", "class", "initialize", "exit"],
)
def test_a_model_that_cannot_load_says_why(load, source, reason):
    assert reason in refusal(load, echo_config(), {"1/model.py": source}).message()


def test_each_request_of_a_batch_has_its_own_error(load):
    codes = {
        "INVALID_ARG": "INVALID_ARGUMENT",
        **{code: code for code in ("INTERNAL", "NOT_FOUND", "UNAVAILABLE", "ALREADY_EXISTS")},
    }
    files = python_model("""
        def execute(self, requests):
            return list(map(self.one, requests))

        def one(self, request):
            if not (code := request.request_id()):
                return answer(first(request))
            error = pb_utils.TritonError(f"no: {code}", getattr(pb_utils.TritonError, code))
            return pb_utils.InferenceResponse(error=error)
    """)
    model = load(echo_config(max_batch_size=len(codes) + 1) + FULL_BATCHES, files)
    bad = {code: model.start(floats([1]), request_id=code) for code in codes}
    assert model(floats([2])) == 2
    for code, status in codes.items():
        assert bad[code].error().status() == f"StatusCode.{status}"
        assert f"no: {code}" in bad[code].error().message()


def test_a_models_mistakes_are_named_and_it_serves_on(load):
    mistakes = {
        "[]": "returned 0 responses for 1 requests",
        "None": "must answer with an InferenceResponse, not NoneType",
        "answer(np.ones(1))": "must return a list",
        "[answer(np.ones(1, complex))]": "no datatype for NumPy's complex128",
        "[answer(np.ones(1), parameters={'a': [1]})]": "response parameter 'a' must be",
        "open('/no/such/secret')": "FileNotFoundError: No such file or directory",
        "requests[0].exec()": "only a request that the model has made",
    }
    files = python_model("def execute(self, requests): return eval(first(requests[0])[0])")
    model = load(TEXT, files)
    for code, reason in mistakes.items():
        message = refusal(model, np.array([code.encode()], object)).message()
        assert reason in message
        assert "secret" not in message
    assert model(np.array([b"[answer(np.ones(1))]"], object)) == 1


def test_parameters_go_to_the_model_and_come_back(load):
    files = python_model("""
        def execute(self, requests):
            (request,) = requests
            seen = request.request_id(), request.timeout(), list(request.requested_output_names())
            text = np.array([json.dumps(seen)], object)
            return [answer(text, parameters=json.loads(request.parameters()))]
    """)
    parameters = {"text": "é", "count": 2**62, "switch": True}
    answer = load(TEXT, files).start(QUESTION, request_id="r", timeout=77, parameters=parameters)
    assert json.loads(answer.output()[0]) == ["r", 77, ["OUTPUT0"]]
    returned = answer.result().get_response().parameters
    assert {
        k: getattr(v, v.WhichOneof("parameter_choice")) for k, v in returned.items()
    } == parameters


def test_an_async_model_keeps_one_loop_from_initialize_on(load):
    body = """
        async def initialize(self, args):
            self.loop = asyncio.get_running_loop()

        async def execute(self, requests):
            await asyncio.sleep(0)
            return [report(self.loop is asyncio.get_running_loop())]
    """
    model = load(TEXT, python_model(body, "import asyncio"))
    assert [reported(model), reported(model)] == [True, True]


def test_a_model_that_is_not_decoupled_may_answer_through_its_sender(load):
    body = """
        def execute(self, requests):
            send = requests[0].get_response_sender().send
            final = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            threading.Thread(target=send, args=(answer(first(requests[0])), final)).start()
    """
    assert load(echo_config(), python_model(body, "import threading"))(ONE) == ONE


def test_a_running_model_learns_that_its_request_was_cancelled(load):
    body = """
        def execute(self, requests):
            pb_utils.Logger.log_info("waiting")
            while first(requests[0]) < 0 and not requests[0].is_cancelled():
                time.sleep(0.001)
            return [answer(first(requests[0]))]
    """
    model = load(echo_config(), python_model(body, "import time"))
    endless = model.start(-ONE)
    model.server.wait_for_output(f"{model.name}: .*waiting")
    endless.call.cancel()
    assert model(ONE) == ONE


def test_a_model_can_say_that_it_is_not_ready(load, tmp_path):
    files = python_model(f"""
        def is_ready(self):
            return os.path.exists("{tmp_path}/well")

        def execute(self, requests): ...
    """)
    model = load(echo_config(), files)
    assert not model.is_ready()
    (tmp_path / "well").touch()
    eventually(model.is_ready)


def test_the_logger_writes_to_the_servers_log(load):
    files = python_model("""
        def execute(self, requests):
            pb_utils.Logger.log_verbose("a detail")
            pb_utils.Logger.log("two\\nlines", pb_utils.Logger.ERROR)
            return [answer(first(requests[0]))]
    """)
    model = load(echo_config(), files)
    model(ONE)
    model.server.wait_for_output(rf"{model.name}: .*two\n +lines")
    assert "a detail" not in model.server.output


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_may_run_its_own_code_in_other_processes(load, method):
    body = f"""
        @staticmethod
        def doubled(array):
            pb_utils.Logger.log_warn("doubling after a {method}")
            return array * 2

        def execute(self, requests):
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                return [answer(pool.apply(self.doubled, [first(requests[0])]))]
    """
    model = load(echo_config(), python_model(body, "import multiprocessing"))
    assert model(ONE) == 2
    model.server.wait_for_output(f"doubling after a {method}")


def test_custom_metrics_are_shared_by_instances_and_go_with_the_model(load):
    files = python_model("""
        def initialize(self, args):
            def metric(name, kind, **options):
                family = pb_utils.MetricFamily(name=name, description="For a test.", kind=kind)
                return family.Metric(labels={"origin": "test"}, **options)

            kinds = pb_utils.MetricFamily
            self.started = metric("started_total", kinds.COUNTER)
            self.started.increment(1)
            self.level = metric("process_level", kinds.GAUGE)
            self.sizes = metric("app:sizes", kinds.HISTOGRAM, buckets=[1, 5])

        def execute(self, requests):
            value = first(requests[0]).item()
            self.level.set(value)
            self.sizes.observe(value)
            return [answer(np.array([self.started.value()], np.float32))]
    """)
    model = load(echo_config() + "instance_group { count: 2 kind: KIND_CPU }", files)
    assert [model(floats(value)).item() for value in (9, 3)] == [2, 2]
    assert model.metrics(origin="test") == {
        "started_total": 2,
        "process_level": 3,
        "app:sizes_bucket": 2,
        "app:sizes_count": 2,
        "app:sizes_sum": 12,
    }
    assert model.metrics(origin="test", le="5.0") == {"app:sizes_bucket": 1}
    model.unload()
    eventually(lambda: not model.metrics(origin="test"))


def test_a_custom_metric_cannot_take_a_name_of_the_servers(load):
    files = python_model("""
        def execute(self, requests):
            pb_utils.MetricFamily("nv_inference_count", "", pb_utils.MetricFamily.GAUGE).Metric()
    """)
    assert "among the server's own" in refusal(load(echo_config(), files), ONE).message()


@pytest.mark.slow
def test_tensors_pass_to_and_from_torch_by_dlpack(load):
    body = """
        def execute(self, requests):
            number, brain, switch = requests[0].inputs()
            number = torch.utils.dlpack.from_dlpack(number.to_dlpack())
            brain, switch = torch.from_dlpack(brain), torch.from_dlpack(switch)
            assert (brain.dtype, switch.dtype) == (torch.bfloat16, torch.bool)
            results = torch.utils.dlpack.to_dlpack(number.T), brain * 2, ~switch
            outputs = [pb_utils.Tensor.from_dlpack(f"OUTPUT{n}", r) for n, r in enumerate(results)]
            return [pb_utils.InferenceResponse(outputs)]
    """
    model = load(echo_config(["FP32", "BF16", "BOOL"], [2, 2]), python_model(body, "import torch"))
    grid = floats([1, 2], [3, 4])
    outputs = model.infer(
        {"INPUT0": grid, "INPUT1": grid.astype(ml_dtypes.bfloat16), "INPUT2": grid > 1}
    )
    for output, expected in zip(outputs.values(), (grid.T, grid * 2, grid <= 1), strict=True):
        assert output.tolist() == expected.tolist()
