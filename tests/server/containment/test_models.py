"""Models that hang, flood their caller, or break their own configuration."""

import psutil

from tests.backends.served_models import floats, python_model, refusal
from tests.tensor_models import GATED, echo_config

ONE = floats(1)
DECOUPLED = echo_config() + "model_transaction_policy { decoupled: true }\n"
IMPATIENT = {"serving.toml": "stall_timeout_secs = 1.5"}
# Its streams stay open and quiet, unless they ask for less than 1.
QUIET = python_model("""
    def execute(self, requests):
        if first(requests[0]) < 1:
            final = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            requests[0].get_response_sender().send(answer(first(requests[0])), flags=final)
""")


def call_of(model):
    tensors = 'inputs=requests[0].inputs(), requested_output_names=["OUTPUT0"]'
    return f'pb_utils.InferenceRequest(model_name="{model.name}", {tensors})'


def test_a_hung_instance_is_replaced_and_only_its_request_fails(load, gate):
    model = load(echo_config() + gate.config, {"1/model.py": GATED} | IMPATIENT)
    stuck, execution = model.start(ONE), gate.arrival()
    behind = model.start(floats(2))
    assert "gave no response for 1.5 s" in stuck.error().message()
    gate.arrival().release()
    assert behind.output() == 2
    assert not psutil.pid_exists(execution.pid)


def test_quiet_streams_hang_where_the_model_says_so_but_a_wait_for_a_model_never_does(load, gate):
    slow = load(echo_config() + gate.config, {"1/model.py": GATED})
    calling = python_model(f"def execute(self, requests): return [{call_of(slow)}.exec()]")
    caller = load(echo_config(), calling | IMPATIENT)
    waiting, execution = caller.start(ONE), gate.arrival()
    quiet = load(DECOUPLED, QUIET | {"serving.toml": "stall_timeout_secs = 3"})
    with quiet.stream() as stream:
        stream.send(ONE)
        assert "gave no response for 3 s" in stream.next().message()
        stream.send(-ONE)
        assert stream.until_final() == [-1]
    # By now the caller has waited for twice its own timeout.
    execution.release()
    assert waiting.output() == ONE


def test_a_load_that_hangs_fails_and_leaves_no_process(load, tensor_server):
    files = python_model("def execute(self): pass", "import threading; threading.Event().wait()")
    error = refusal(load, echo_config(), files | {"serving.toml": "load_timeout_secs = 0.5"})
    assert "not ready in 0.5 s" in error.message()
    assert not psutil.Process(tensor_server.process.pid).children()


def test_a_stream_that_its_caller_leaves_unread_is_ended_but_one_that_is_read_is_not(
    load, tmp_path
):
    # It sends as many times 8 MiB as it is asked to. In way 0, it keeps step with its reader.
    flood = load(
        DECOUPLED,
        python_model(
            f"""
        def execute(self, requests):
            sender, (count, way) = requests[0].get_response_sender(), first(requests[0])
            for n in range(int(count)):
                if sender.is_cancelled():
                    open(f"{tmp_path}/{{way:g}}", "w").close()
                    break
                sender.send(answer(np.zeros(2 << 20, np.float32)))
                while not way and not os.path.exists(f"{tmp_path}/read{{n}}"):
                    time.sleep(0.001)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
            "import time",
        ),
    )
    # In way 1 its responses pile up in the server, and in way 2 in its own process.
    caller = load(
        echo_config(),
        python_model(
            f"""
        def execute(self, requests):
            responses, way = {call_of(flood)}.exec(decoupled=True), first(requests[0])[1]
            while way and not os.path.exists(f"{tmp_path}/{{way:g}}"):
                requests[0].is_cancelled() if way == 2 else time.sleep(0.01)
            for n, response in enumerate(responses):
                if not way:
                    open(f"{tmp_path}/read{{n}}", "w").close()
                if response.has_error():
                    return [response]
            return [answer(first(requests[0]))]
    """,
            "import time",
        ),
    )
    for way in (1, 2):
        assert "faster than they were read" in refusal(caller, floats(400, way)).message()
    assert list(caller(floats(48, 0))) == [48, 0]
