import pytest
import typer

from headrace.cli.arguments import for_parser
from headrace.cli.engine_flags import CARRIER, parse_engine_flags, with_engine_flags_wrapped
from headrace.cli.entry import app
from tests.server.running_server import run_headrace


def test_unknown_flags_become_the_engines_options():
    given = """serve M --enforce-eager --host h --block-size 32 --no-async-scheduling
        --hf-overrides={"a":1} --seed -1 --load-format auto --swap=False""".split()  # noqa: SIM905
    wrapped = with_engine_flags_wrapped(given, ["--host"])
    carried = [each.removeprefix(f"{CARRIER}=") for each in wrapped if each.startswith(CARRIER)]
    assert [each for each in wrapped if CARRIER not in each] == ["serve", "M", "--host", "h"]
    assert parse_engine_flags(carried) == {
        "enforce_eager": True,
        "block_size": 32,
        "async_scheduling": False,
        "hf_overrides": {"a": 1},
        "seed": -1,
        "load_format": "auto",
        "swap": False,
    }


def test_vllms_flags_that_ask_for_what_happens_anyway_are_passed_over():
    given = """serve M --generation-config auto --stream_interval=1 --enable-auto-tool-choice
        --host h --no-enable-log-requests --override-generation-config {} --load-format auto"""
    serve = typer.main.get_command(app).commands["serve"]
    assert for_parser(given.split(), serve) == ["serve", "M", "--host", "h"]
    for other in ("--stream-interval 2", "--stream-interval", "--enforce-eager -dp 2"):
        with pytest.raises(typer.TyperException, match="would have no effect"):
            for_parser(["serve", "M", *other.split()], serve)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--replica", "2"], "did you mean --replicas"),
        (["--enforce-eager"], "need MODEL and --engine"),
        (["--engine=sglang"], "no engine 'sglang'"),
        (["--engine=vllm", "--generation-config=vllm"], "would have no effect"),
        (
            ["--engine=vllm", "--hf_token", "x"],
            "--hf-token would have no effect here: set HF_TOKEN",
        ),
        (["--port=9000"], "use --http-port"),
        (["-tp", "2"], "use --tensor-parallel-size"),
        (["--engine-option=dtype=float32"], "No such option: --engine-option"),
        (["--engine=vllm", "--engine-python=vllm=/no/python"], "/no/python, does not exist"),
        (["--engine-python=vllm"], "ENGINE=INTERPRETER"),
        (["--router=random"], "least-loaded"),
        (["--log-format=xml"], "not one of default, ISO8601, json"),
    ],
)
def test_a_wrong_flag_stops_the_start_with_one_line(tiny_checkpoint, flags, cause):
    result = run_headrace("serve", tiny_checkpoint, *flags)
    assert result.returncode != 0
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
