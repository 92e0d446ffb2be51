"""The commands that deploy/ holds, run as they are in the image that its Dockerfile makes."""

import base64
import contextlib
import shutil
import ssl
import sys

import httpx
import openai
import pytest
import trustme
import yaml

from tests.deploy.containers import DEPLOY, Container, Image, can_make_containers
from tests.deploy.rendering import compose_services, output_of, rendered
from tests.requirements import require
from tests.server.cluster.network import Network, can_make_hosts
from tests.server.running_server import HELLO, eventually, run_headrace
from tests.tensor_models import ECHO, echo_config, write_model

pytestmark = pytest.mark.slow

MODEL = "/mnt/tiny"
SMALL = {"HEADRACE_KV_CACHE_MEMORY_BYTES": "64M", "HEADRACE_NUM_THREADS": "1"}
# In a process of its own: gRPC's threads in this one may be older than the test's network.
INFER_OVER_GRPC = """
import sys, numpy, tritonclient.grpc as triton
tensor = triton.InferInput("INPUT0", [2], "FP32")
tensor.set_data_from_numpy(numpy.float32([1, 2]))
print(triton.InferenceServerClient(sys.argv[1]).infer("echo", [tensor]).as_numpy("OUTPUT0"))
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require(can_make_containers() and can_make_hosts(), "root, namespaces and overlayfs")
    folder = tmp_path_factory.mktemp("image")
    yield Image("cpu", folder).build()
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def mounted(tmp_path_factory, tiny_checkpoint):
    folder = tmp_path_factory.mktemp("mounted")
    shutil.copytree(tiny_checkpoint, folder / "tiny")
    write_model(folder / "models", "echo", echo_config(), {"1/model.py": ECHO})
    for each in (folder, *folder.rglob("*")):
        each.chmod(0o755)
    return folder


@pytest.fixture
def network(image, mounted):
    with Network() as made:
        yield made


@pytest.fixture
def start(image, mounted, network, tmp_path_factory):
    with contextlib.ExitStack() as containers:

        def start(arguments, host, variables, files=None):
            folder = tmp_path_factory.mktemp("container")
            options = {"folder": folder, "mounted": mounted, "variables": variables, "files": files}
            return containers.enter_context(Container(image, arguments, host=host, **options))

        yield start


def status_of(url, **options):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, **options).status_code


def chat(url, key, **options):
    body = {"model": MODEL, "messages": HELLO, "max_tokens": 4, "ignore_eos": True}
    headers = {"authorization": f"Bearer {key}"}
    return httpx.post(
        f"{url}/v1/chat/completions",
        json=body,
        headers=headers,
        timeout=120,
        trust_env=False,
        **options,
    )


def test_composes_worker_joins_its_server_and_both_turn_healthy(network, start):
    secrets = {"HEADRACE_API_KEY": "key", "HEADRACE_JOIN_SECRET": "s" * 16}
    services, home = compose_services(MODEL=MODEL, **secrets), network.add_host()

    def up(name, host, **more):
        given = {k: v for k, v in services[name]["environment"].items() if v is not None}
        files = {"/etc/hosts": f"{home.address} server\n"}
        container = start(services[name]["command"], host, given | more, files)
        return lambda: container.succeeds(services[name]["healthcheck"]["test"][1:])

    is_server_healthy = up("server", home)
    url = f"http://{home.address}:{services['server']['ports'][0]['target']}"
    eventually(lambda: status_of(f"{url}/v2/health/live") == 200)
    assert not is_server_healthy()
    eventually(up("worker", network.add_host(), **SMALL))
    eventually(is_server_healthy)
    assert chat(url, "key").json()["usage"]["completion_tokens"] == 4
    assert chat(url, "other").status_code == 401


def test_the_charts_pods_serve_over_tls_and_drain(network, start, tmp_path):
    pool = {"args": ["--kv-cache-memory-bytes=64M", "--num-threads=1"]}
    secrets = {"keyFile": "keys", "tls": "certificate"}
    objects = rendered({"model": MODEL, "workerPools": {"cpu": pool}, "secrets": secrets})
    home, authority = network.add_host(), trustme.CA()
    issued, trust = authority.issue_cert(home.address), ssl.create_default_context()
    authority.configure_trust(trust)
    key = run_headrace("keys", "add", "shop", f"--key-file={tmp_path}/keys").stdout.split()[-1]
    made_up = objects["Secret", "chat-headrace"]["data"]
    held = {
        "chat-headrace": {name: base64.b64decode(each).decode() for name, each in made_up.items()},
        "keys": {"keys.toml": (tmp_path / "keys").read_text()},
        "certificate": {
            "tls.crt": issued.cert_chain_pems[0].bytes().decode(),
            "tls.key": issued.private_key_pem.bytes().decode(),
        },
    }
    headless = objects["StatefulSet", "chat-headrace"]["spec"]["serviceName"]
    assert objects["Service", headless]["spec"]["publishNotReadyAddresses"]

    def run_pod(name, host):
        pod = objects[name]["spec"]["template"]["spec"]
        (spec,) = pod["containers"]
        references = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in spec["env"]}
        variables = {name: held[each["name"]][each["key"]] for name, each in references.items()}
        paths = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
        files = {"/etc/hosts": f"{home.address} chat-headrace-0.{headless}\n"} | {
            f"{paths[volume['name']]}/{file}": text
            for volume in pod["volumes"]
            if "secret" in volume
            for file, text in held[volume["secret"]["secretName"]].items()
        }
        return start(spec["args"], host, variables, files), spec

    server, spec = run_pod(("StatefulSet", "chat-headrace"), home)
    ports = {each["name"]: each["containerPort"] for each in spec["ports"]}

    def probed(kind):
        get = spec[kind]["httpGet"]
        url = f"{get['scheme']}://{home.address}:{ports[get['port']]}{get['path']}"
        return status_of(url, verify=trust)

    eventually(lambda: probed("livenessProbe") == 200)
    assert probed("readinessProbe") == 503
    worker, worker_spec = run_pod(("Deployment", "chat-headrace-cpu"), network.add_host())
    eventually(lambda: worker.succeeds(worker_spec["readinessProbe"]["exec"]["command"]))
    eventually(lambda: probed("readinessProbe") == 200)

    url = f"https://{home.address}:{ports['http']}"
    for each, status in ((key, 200), (held["chat-headrace"]["api-key"], 200), ("other", 401)):
        assert chat(url, each, verify=trust).status_code == status

    http = httpx.Client(verify=trust, trust_env=False)
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=http) as client:
        stream = client.chat.completions.create(
            model=MODEL,
            messages=HELLO,
            max_tokens=2000,
            stream=True,
            extra_body={"ignore_eos": True},
        )
        server.terminate()
        assert list(stream)[-1].choices[0].finish_reason == "length"


def test_the_kserve_runtime_serves_the_repository_that_kserve_mounts(network, start):
    (spec,) = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())["spec"]["containers"]
    host, probe = network.add_host(), spec["readinessProbe"]["httpGet"]
    start(spec["args"], host, {})
    eventually(lambda: status_of(f"http://{host.address}:{probe['port']}{probe['path']}") == 200)
    assert output_of(sys.executable, "-c", INFER_OVER_GRPC, f"{host.address}:9000") == "[1. 2.]\n"


def test_an_image_with_no_key_does_not_open_its_ports(network, start):
    container = start((), network.add_host(), {})
    container.expected_status = 1
    container.process.wait(120)
    container.wait_for_output("--api-key")
