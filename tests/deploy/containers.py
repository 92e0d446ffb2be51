"""A stand-in for a container engine, made of namespaces. Its base image is always this machine.

A Dockerfile's commands run as they are written, in layers that keep their changes from the machine.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from dockerfile_parse import DockerfileParser

from tests.server.running_server import RunningServer

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"

# Python may be in the home folder, whose layer lets other users in.
_LAYERED = ("/etc", "/opt", "/usr/local", "/var/lib", str(Path.home()))
_BIND_THE_CONTEXT = "--mount=type=bind,target=/mnt "


def can_make_containers():
    return os.geteuid() == 0 and "overlay" in Path("/proc/filesystems").read_text()


def read_dockerfile(name):
    with (DEPLOY / f"docker/{name}.Dockerfile").open("rb") as file:
        parsed = DockerfileParser(fileobj=file, cache_content=True)
        assert parsed.structure
    return parsed


class Image:
    def __init__(self, name, folder):
        self._dockerfile, self.folder = read_dockerfile(name), folder
        steps = {step["instruction"]: step["value"] for step in self._dockerfile.structure}
        self.user, self.variables = steps["USER"], self._dockerfile.envs
        self.entrypoint, self.command = json.loads(steps["ENTRYPOINT"]), json.loads(steps["CMD"])
        self._run = steps["RUN"].removeprefix(_BIND_THE_CONTEXT)

    def build(self):
        script = [
            *_layers(self.folder),
            f"mount --bind -o ro {_context(self.folder / 'context')} /mnt",
            self._run,
        ]
        variables = os.environ | self._dockerfile.args | {"PYTHONPATH": ""}
        command = ["unshare", "--mount", "sh", "-ec", "\n".join(script)]
        subprocess.run(command, env=variables, check=True)
        return self


class Container(RunningServer):
    """On a host of its own, as the image's user and as process 1. `mounted` becomes /mnt.

    `files` are under /etc. It can write only to its home, /tmp and /dev/shm.
    """

    expected_status = 0
    _is_ending = False

    def __init__(self, image, arguments, *, host, folder, mounted, variables, files=None):
        for path, text in (files or {}).items():
            file = folder / "upper" / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        path = f"/usr/local/bin:{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"
        variables = {"PATH": path} | image.variables | variables
        self._as_its_user = [
            *("setpriv", f"--reuid={image.user}", f"--regid={image.user}", "--clear-groups"),
            *("env", "-iC/", *(f"{name}={value}" for name, value in variables.items())),
        ]
        script = [
            *_layers(folder, image.folder),
            f"mount --bind -o ro {mounted} /mnt",
            *(f"mount -t tmpfs none {each}" for each in ("/tmp", "/dev/shm")),
            'exec "$@"',
        ]
        program = [
            *(*host.prefix, "unshare", "--pid", "--mount-proc", "--kill-child"),
            *("sh", "-ec", "\n".join(script), "sh", *self._as_its_user, *image.entrypoint),
        ]
        command, *rest = arguments or image.command
        super().__init__(*rest, program=program, command=command)

    def __exit__(self, *failure):
        self.terminate()
        status = self.process.wait(60)
        super().__exit__(*failure)
        assert status == self.expected_status, self.output

    def terminate(self):
        """Once: a second signal would end its open requests."""
        if not self._is_ending:
            self._is_ending = True
            with contextlib.suppress(psutil.NoSuchProcess):
                for first in psutil.Process(self.process.pid).children():
                    first.terminate()

    def succeeds(self, command):
        """As a probe would run it."""
        self.wait_for_output("headrace: ")
        (first,) = psutil.Process(self.process.pid).children()
        inside = ["nsenter", f"--target={first.pid}", "--mount", "--net", "--pid"]
        probe = [*inside, *self._as_its_user, *command]
        return subprocess.run(probe, capture_output=True, check=False).returncode == 0


def _layers(folder, below=None):
    for path in _LAYERED:
        upper, work = (Path(f"{folder}/{part}{path}") for part in ("upper", "work"))
        upper.mkdir(parents=True, exist_ok=True)
        work.mkdir(parents=True)
        lower = f"{below}/upper{path}:{path}" if below else path
        options = f"lowerdir={lower},upperdir={upper},workdir={work}"
        yield shlex.join(["mount", "-t", "overlay", "-o", options, "none", path])
    # These may be mounts of their own, which a layer would hide.
    for name in ("hosts", "resolv.conf"):
        if not (copy := folder / "upper/etc" / name).exists():
            shutil.copy(f"/etc/{name}", copy)


def _context(folder):
    """What .dockerignore lets through."""
    rules = (CHECKOUT / ".dockerignore").read_text().splitlines()
    ignored = shutil.ignore_patterns(*(rule[3:] for rule in rules if rule.startswith("**/")))
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=ignored)
        else:
            shutil.copy(CHECKOUT / name, folder / name)
    return folder
