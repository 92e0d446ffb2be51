"""SeaweedFS, a real S3-compatible server, on loopback; and a proxy that plays a bad network."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import httpx
from obstore.store import S3Store

from tests.requirements import require
from tests.server.running_server import PATIENCE_S, eventually

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"
# Anyone may read "public", which lets Google's client in: its XML API is S3's, but for signatures.
_IDENTITIES = [
    {
        "name": "tests",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin"],
    },
    {"name": "anonymous", "actions": ["Read:public", "List:public"]},
]
_SERVICES = ("master", "volume", "filer", "s3")


@contextlib.contextmanager
def seaweed(folder):
    """Gives the port of its S3 API."""
    require(shutil.which("weed"), "SeaweedFS's weed")
    (folder / "s3.json").write_text(json.dumps({"identities": _IDENTITIES}))
    flags = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        # Bound, though not listening: nobody else is given these ports, and weed can share them.
        ports = {flag: _reserved_port(stack) for flag in flags}
        command = [
            *("weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=100", "-volume.minFreeSpace=0", "-s3.config=s3.json"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        log = stack.enter_context((folder / "log").open("w"))
        weed = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        for service in _SERVICES:
            left = Path(f"/tmp/seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock")
            stack.callback(left.unlink, missing_ok=True)
        stack.callback(weed.kill)

        def answers():
            assert weed.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{ports['s3.port']}/status", trust_env=False)

        eventually(answers)
        yield ports["s3.port"]


def client_of(port, bucket, prefix):
    """A bucket is made by the first object that is put in it."""
    return S3Store(
        bucket,
        prefix=prefix,
        aws_endpoint_url_s3=f"http://127.0.0.1:{port}",
        access_key_id=KEY_ID,
        secret_access_key=SECRET,
        client_options={"allow_http": True, "timeout": f"{PATIENCE_S}s"},
    )


def _reserved_port(stack):
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Proxy(ThreadingHTTPServer):
    """Passes GETs on. A test replaces `before` or `midway`, and a false result cuts the line."""

    request_queue_size = 64

    def __init__(self, store_port, tls=None):
        super().__init__(("127.0.0.1", 0), _Passing)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.store_port = store_port
        self.downloads, self.listings = [], 0
        self.mend()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def mend(self):
        self.before = self.midway = lambda _: True
        self.rewrite = lambda body: body

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Passing(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, (path, _, query) = self.server, unquote(self.path).partition("?")
        if query:
            proxy.listings += 1
        else:
            proxy.downloads.append("/".join(path.split("/")[3:]))
        if not proxy.before(path):
            return
        headers = {name: value for name, value in self.headers.items() if "Bearer" not in value}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.store_port)) as store:
            store.request("GET", self.path, headers=headers)
            answer = store.getresponse()
            body = proxy.rewrite(answer.read())
        with contextlib.suppress(OSError):
            self.send_response_only(answer.status)
            for name in filter(answer.getheader, ("etag", "last-modified", "content-range")):
                self.send_header(name, answer.getheader(name))
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2])
            if proxy.midway(path):
                self.wfile.write(body[len(body) // 2 :])
