"""Mistakes in serving.toml, and in the saved state."""

import asyncio

import pytest

from headrace.core.errors import OperatorError
from headrace.core.state_folder import StateFolder
from headrace.repository.layout.reading import read_model
from headrace.repository.rollouts.plan import Plan
from tests.tensor_models import ECHO, echo_config, write_model

TENSOR = echo_config(), {"1/model.py": ECHO, "2/model.py": ECHO}
LLM = 'backend: "embedded"', {"1/model.json": '{"model": "a/b"}'}


@pytest.mark.parametrize(
    ("model", "text", "line", "cause"),
    [
        (TENSOR, "[rollout]\npercent = = 5\n", 2, "not valid TOML"),
        (TENSOR, "background = true\ncalls = [\n'a',\n\n", 2, "not valid TOML"),
        (TENSOR, "[rollout]\npercent = 1\npercent = 2\n", 3, "not valid TOML"),
        (TENSOR, "[rollout]\nmode = \u201cshadow\u201d", 2, "replace the left double quotation"),
        (TENSOR, "[rollout]\nmode = 'Shadow'", 2, 'use "canary" or "shadow"'),
        (LLM, "[[extra_workers]]\nrole = 'both'", 2, 'use "prefill"'),
        (TENSOR, "# weight = 5\n[rollout]\n\nweight = 5\n", 4, "unknown field `weight`"),
        (TENSOR, "[rollout]\n[objective]\nerror_rate = 0.1", 2, "unknown field `objective`"),
        (TENSOR, "[objectives]\npercentile = 99\n[rollout]\npercent = 101", 4, "rollout.percent"),
        (TENSOR, "[rollout]\npercent = nan", 2, "rollout.percent"),
        (TENSOR, "\ufeff[rollout]\r\n\r\nmode = 'blue'\r\n", 3, "'blue'"),
        (TENSOR, "rollout.percent = 1\nrollout.stable = '1'\n", 2, "Expected `int"),
        (TENSOR, "\nobjectives = { error_rate = 5 }\n", 2, "objectives.error_rate"),
        (TENSOR, "python = '''\nbackground = 1\n'''\nbackground = 1\n", 4, "Expected `bool`"),
        (TENSOR, "\ncalls = [\n  'a',\n  1,\n]\n", 2, "calls[1]"),
        (TENSOR, "[rollout]\nstable = 1\ncandidate = 3", 3, "no folder for version 3"),
        (TENSOR, "[rollout]\nstable = 2\ncandidate = 2", 3, "must differ"),
        (TENSOR, "\n[drift]\ncolour = 1", 3, "unknown field `colour`"),
        (TENSOR, "background = true\nmax_replicas = 2", 2, "is for LLMs"),
        (LLM, "max_replicas = 2\nbackground = true", 2, "is for tensor models"),
        (LLM, "[[extra_workers]]\nengine = 'vllm'\n[[extra_workers]]\ncount = 2", 3, "needs an"),
        (LLM, "[[extra_workers]]\ncount = 1\nengine = 'sglang'", 3, "no engine 'sglang'"),
    ],
)
def test_a_mistake_in_serving_toml_names_its_line(tmp_path, model, text, line, cause):
    folder = write_model(tmp_path, "m", model[0], model[1] | {"serving.toml": text})
    (fault,) = read_model(folder).faults
    assert fault.startswith(f"{folder / 'serving.toml'}, line {line}: ")
    assert cause in fault


def test_a_check_reads_the_stable_version_that_the_policy_would_leave_out(tmp_path):
    folder = write_model(tmp_path, "m", TENSOR[0], TENSOR[1] | {"serving.toml": "[rollout]"})
    assert [source.version for source in read_model(folder).sources] == [1, 2]


def saved(folder, text):
    (folder / "m").mkdir()
    (folder / "m/rollout.json").write_text(text)
    return StateFolder(folder)


def test_the_first_format_of_saved_state_opens(tmp_path):
    text = '{"format": 1, "state": {"stable": 1, "rolled_back": {"2": "bad"}, "table": {}}}'
    plan = saved(tmp_path, text).read("m", "rollout", Plan)
    assert (plan.stable, plan.rolled_back, plan.table.percent) == (1, {2: "bad"}, 10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is damaged"),
        ('{"format": 1, "state": {"sta', "is damaged"),
        ('{"format": 1, "state": {"stable": "one"}}', "is damaged"),
        ('{"format": 2, "state": []}', "later release"),
    ],
)
def test_state_that_cannot_be_read_is_named(tmp_path, text, cause):
    with pytest.raises(OperatorError, match=f"m/rollout.json .*{cause}.*delete it"):
        saved(tmp_path, text).read("m", "rollout", Plan)


def test_a_write_that_fails_leaves_the_last_state(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    state = StateFolder(tmp_path)
    asyncio.run(state.write("m", "rollout", Plan(stable=1)))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OperatorError, match="No space left"):
        asyncio.run(state.write("m", "rollout", Plan(stable=2)))
    assert state.read("m", "rollout", Plan).stable == 1
    assert [each.name for each in (tmp_path / "m").iterdir()] == ["rollout.json"]
