"""Hosts on one switch, as network namespaces. They have no names, and no route to anywhere else."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

import psutil

_CLONE_NEWNET = 0x40000000


def can_make_hosts():
    try:
        probe = ["unshare", "--net", "ip", "link", "add", "switch", "type", "bridge"]
        return subprocess.run(probe, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


class _Namespace:
    """A process holds it, and ends when this one does."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.path = Path(f"/proc/{self.pid}/ns/net")
        self._identity = self.path.readlink()
        assert self._identity != Path("/proc/thread-self/ns/net").readlink()
        self.prefix = ("nsenter", f"--net={self.path}")
        """Runs a command in there."""

    def ip(self, *commands):
        batch = "\n".join(commands) + "\n"
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=batch, text=True, check=True)

    def processes(self):
        """All that was started in there, and what that has started."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                is_inside = Path(f"/proc/{process.pid}/ns/net").readlink() == self._identity
                if is_inside and process.pid not in (os.getpid(), self.pid):
                    found.append(process)
        return found

    def kill_processes(self):
        while processes := self.processes():
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def close(self):
        self.kill_processes()
        self._holder.communicate()


class Host(_Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.address = f"10.77.0.{number}"
        self._switch, self._port = switch, f"port{number}"
        switch.ip(
            f"link add {self._port} type veth peer name eth0 netns {self.pid}",
            f"link set {self._port} master switch up",
        )
        self.ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def cut_off(self):
        """Its packets vanish, and nobody is told."""
        self._switch.ip(f"link set {self._port} nomaster")

    def reconnect(self):
        self._switch.ip(f"link set {self._port} master switch")

    def lose(self):
        self.cut_off()
        self.kill_processes()


class Network(contextlib.ExitStack):
    """While it is entered, this thread and what it starts are on the host `home`."""

    def __enter__(self):
        super().__enter__()
        self._switch = self.enter_context(contextlib.closing(_Namespace()))
        self._switch.ip("link add switch type bridge", "link set switch up")
        self._count = 0
        self.home = self.add_host()
        self.callback(_enter, self.enter_context(Path("/proc/thread-self/ns/net").open()))
        _enter(self.enter_context(self.home.path.open()))
        return self

    def add_host(self):
        self._count += 1
        return self.enter_context(contextlib.closing(Host(self._switch, self._count)))


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")
