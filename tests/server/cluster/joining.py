"""`headrace worker` as a child process, and what the tests of joined workers share."""

import shutil

import psutil

from tests.server.running_server import ADMIN_FLAG, RunningServer, eventually

SECRET = "the-millers-own-secret"
WITH_SECRET = {"HEADRACE_JOIN_SECRET": SECRET}
# Under the penalty a random model does not repeat itself, so a slip would show.
VARIED = {"tokens": 800, "temperature": 0, "frequency_penalty": 1}
LOBBY_FLAGS = ("--served-model-name=tiny", "--replicas=0", ADMIN_FLAG)


class RunningWorker(RunningServer):
    def __init__(self, *arguments, env=WITH_SECRET, **options):
        super().__init__(*arguments, env=env, command="worker", **options)

    @property
    def engine(self):
        (engine,) = psutil.Process(self.process.pid).children()
        return engine


def join_address(server):
    return server.wait_for_output(r"workers can join on (\S+)\n")[1]


def states(server):
    return {name: worker["state"] for name, worker in server.workers().items()}


def wait_for_states(server, *wanted):
    eventually(lambda: sorted(states(server).values()) == sorted(wanted))


def is_ready(server):
    return server.http.get("/v2/health/ready").status_code == 200


def load_again(server):
    headers = {"authorization": "Bearer operator"}
    return server.http.post("/v2/repository/models/tiny/load", headers=headers)


def text_of(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def without_weights(checkpoint, folder):
    return shutil.copytree(checkpoint, folder, ignore=shutil.ignore_patterns("*.safetensors"))


def fine_tuned(checkpoint, folder):
    """A copy in which one attention matrix has moved a little, as under a merged adapter."""
    from safetensors.numpy import load_file, save_file

    weights = shutil.copytree(checkpoint, folder) / "model.safetensors"
    tensors = load_file(weights)
    tensors["model.layers.1.self_attn.v_proj.weight"] *= 1.5
    save_file(tensors, weights)
    return folder
