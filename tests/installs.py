"""`python -m tests.installs PROGRAM...`: Headrace must serve when it is installed as users do it.

The README's commands run first, read from its text, in a copy of the checkout and outside this
environment. Only the ports differ from a user's: they are free ones, so that no request can reach
another server. Each PROGRAM is the `headrace` of a further install.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
from tritonclient.http import InferInput

from tests.manual import CHECKOUT, code_of
from tests.server.running_server import START_PATIENCE_S, RunningServer, environment
from tests.tiny_models import CHAT_MODEL, real_model, real_or_random_llama

DEFAULT_URL = "http://127.0.0.1:8000"
DOUBLER = """
    <ir_version: 8, opset_import: ["": 17]>
    doubler (float[batch, 2] x) => (float[batch, 2] y) { y = Add(x, x) }
"""


def users_variables():
    """With these, a command that the README has not installed is not found."""
    ours = Path(sys.prefix, "bin")
    others = [place for place in os.get_exec_path() if Path(place) != ours]
    return {"PATH": os.pathsep.join([f"{sys.base_prefix}/bin", *others]), "PYTHONPATH": ""}


class Readme:
    """Its commands, for a shell in the current folder."""

    def __init__(self, model):
        self._model = model
        self.unused, self._spans = code_of(CHECKOUT / "README.md")

    def take(self, words):
        (code,) = (code for code in [*self.unused, *self._spans] if words in code)
        self.unused = [block for block in self.unused if block != code]
        return code.strip().replace(CHAT_MODEL, self._model)


def run(line, stdin="", **variables):
    return subprocess.run(
        ["bash", "-c", line],
        env=environment(**users_variables(), **variables),
        input=stdin,
        stdout=subprocess.PIPE,
        text=True,
        timeout=START_PATIENCE_S,
        check=True,
    ).stdout


def serve(line):
    # The server takes the shell's place, so that the signal to stop reaches it.
    before, _, server = line.rpartition("&&")
    shell = ["bash", "-c", f"{before}&& exec {server}"]
    # The README's requests set no limit, and a small model can go on for minutes.
    short = {"HEADRACE_MAX_MODEL_LEN": "128"} if "--model-repository" not in line else {}
    return RunningServer(program=shell, env=users_variables() | short)


def check_base_install(server, scripts, model):
    path = server.wait_until_ready().wait_for_output(r"tuned path, .*")[0]
    assert "portable" not in path
    assert server.long_answer(model=model, tokens=12, temperature=0)
    server.http.get("/ui/main.js").raise_for_status()
    packages = {info.name.split("-")[0] for info in scripts.parent.glob("lib/*/*/*.dist-info")}
    assert "headrace" in packages
    heavy = {name for name in packages if name.startswith(("torch", "nvidia"))} - {"nvidia_ml_py"}
    assert not heavy, f"the base install must not bring torch or CUDA: {heavy}"
    print(f"{scripts}: {path}")


def follow_readme(model):
    readme = Readme(model)
    with serve(readme.take("-m venv")) as server:
        check_base_install(server, Path(".venv/bin").absolute(), model)
        chat = readme.take("headrace chat")
        activate = chat.partition("&&")[0]
        assert run(chat, "Hello!\n", HEADRACE_URL=server.url).strip()
        snippet = readme.take("import OpenAI")
        assert DEFAULT_URL in snippet
        run(f"{activate} && {readme.take('pip install openai')}")
        assert run(f"{activate} && python", snippet.replace(DEFAULT_URL, server.url)).strip()

    Path("MODELS/doubler/1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(DOUBLER), "MODELS/doubler/1/model.onnx")
    with serve(f"{activate} && {readme.take('--model-repository')}") as server:
        x = InferInput("x", [1, 2], "FP32").set_data_from_numpy(np.array([[1, 2]], "f"))
        result = server.wait_until_ready().triton_http.infer("doubler", [x])
        assert result.as_numpy("y").tolist() == [[2, 4]]

    tests = readme.take("[dev]").rpartition("&& ")[2]
    assert tests in (CHECKOUT / ".ci/run").read_text().splitlines(), f"CI does not run {tests}"
    assert not readme.unused, f"nothing runs these blocks of the README: {readme.unused}"
    print("The README's commands work.")


def copy_checkout(folder):
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    for name in filter(None, names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)


def main(programs):
    with tempfile.TemporaryDirectory() as scratch:
        has_hub = real_model()[0] == CHAT_MODEL
        model = CHAT_MODEL if has_hub else real_or_random_llama(f"{scratch}/model")
        copy_checkout(Path(scratch, "clone"))
        os.chdir(Path(scratch, "clone"))
        follow_readme(model)
        os.chdir(scratch)
        for program in programs:
            with RunningServer(model, program=[program], env=users_variables()) as server:
                check_base_install(server, program.parent, model)


if __name__ == "__main__":
    main([Path(program).absolute() for program in sys.argv[1:]])
