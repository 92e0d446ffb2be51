"""The real server on a real S3-compatible store. Clients have dummy keys, and dial loopback."""

import json
import os
import random
import resource
import ssl
import threading
import zlib

import psutil
import pytest
import trustme
from tritonclient.utils import InferenceServerException

from tests.server.repository.adders import TENSORS, addend, asking_for_addends, states, workers_of
from tests.server.repository.remote.object_store import KEY_ID, SECRET, Proxy, client_of, seaweed
from tests.server.running_server import PATIENCE_S, RunningServer, eventually, run_headrace
from tests.tensor_models import write_model

pytestmark = pytest.mark.slow

POLL = ("--model-control-mode=poll", "--repository-poll-secs=0.1")
EXPLICIT = "--model-control-mode=explicit"
# Its answer tells every byte of its weights, and it would load on any part of them.
CHECKSUM = """
import pathlib
import zlib

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        files = sorted(pathlib.Path(__file__).parent.glob("*.bin"))
        self.addend = zlib.crc32(b"".join(each.read_bytes() for each in files)) % 2**20

    def execute(self, requests):
        sums = [request.inputs()[0].as_numpy() + self.addend for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", each)]) for each in sums]
"""
SIZE = 3 << 20


def weights(seed):
    return random.Random(seed).randbytes(SIZE)


def answer_of(*seeds):
    return zlib.crc32(b"".join(map(weights, seeds))) % 2**20


class Repository:
    """A path of its own in a bucket, with a proxy before it and an empty cache."""

    def __init__(self, proxy, folder, bucket="models"):
        self.proxy, self.cache, self.path = proxy, folder / "cache", f"{bucket}/{folder.name}"
        self.objects = client_of(proxy.store_port, bucket, folder.name)
        self.url = f"s3://127.0.0.1:{proxy.server_port}/{self.path}"
        self.flag = f"--model-repository={self.url}"
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "HEADRACE_REPOSITORY_CACHE": str(self.cache),
        }

    def put(self, name, version, seed):
        self.objects.put(f"{name}/config.pbtxt", TENSORS.encode())
        self.objects.put(f"{name}/{version}/weights.bin", weights(seed))
        self.objects.put(f"{name}/{version}/model.py", CHECKSUM.encode())

    def remove(self, folder):
        self.objects.delete([each["path"] for each in self.objects.list(folder).collect()])

    def large_files(self):
        """How many are on the disk, whole or in part. None while they change."""
        try:
            facts = [each.stat() for each in self.cache.rglob("*") if each.is_file()]
        except FileNotFoundError:
            return None
        return len({each.st_ino for each in facts if each.st_size > 100_000})

    def wait_for_listings(self, count):
        goal = self.proxy.listings + count
        eventually(lambda: self.proxy.listings >= goal)


@pytest.fixture(scope="module")
def store_port(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("weed")) as port:
        yield port


@pytest.fixture
def bucket(store_port, tmp_path):
    with Proxy(store_port) as proxy:
        yield Repository(proxy, tmp_path)


@pytest.fixture(scope="module")
def explicit(store_port, tmp_path_factory):
    with Proxy(store_port) as proxy:
        bucket = Repository(proxy, tmp_path_factory.mktemp("explicit"))
        bucket.put("idle", 1, seed=0)
        with RunningServer(bucket.flag, EXPLICIT, env=bucket.env) as server:
            yield server.wait_until_ready(), bucket


@pytest.fixture
def asked(explicit):
    """A server in explicit mode, and its repository, behind a sound network."""
    explicit[1].proxy.mend()
    explicit[1].proxy.downloads.clear()
    return explicit


def refusal(server, name):
    with pytest.raises(InferenceServerException) as caught:
        server.triton_http.load_model(name)
    return caught.value.message()


def test_an_open_console_lists_no_bucket(asked):
    server, bucket = asked
    listings = bucket.proxy.listings
    assert "idle" in server.http.get("/ui/data/models").text
    assert bucket.proxy.listings == listings


def test_polling_follows_the_bucket_beside_a_folder_and_keeps_only_what_serves(
    bucket, start_server, tmp_path
):
    bucket.put("a", 1, seed=1)
    bucket.put("a", 2, seed=2)
    write_model(tmp_path / "local", "near", TENSORS, {"1/model.py": CHECKSUM})
    env = bucket.env | {"HEADRACE_MODEL_REPOSITORY": f"{bucket.url}:{tmp_path / 'local'}"}
    server = start_server(*POLL, env=env)
    assert (addend(server.triton_http, "a"), addend(server.triton_http, "near")) == (
        answer_of(2),
        0,
    )
    assert sorted(bucket.proxy.downloads) == ["a/2/model.py", "a/2/weights.bin", "a/config.pbtxt"]
    for worker in workers_of(server):
        assert {KEY_ID, SECRET} <= set(worker.environ().values())

    with asking_for_addends(server, "a") as wait_for:
        bucket.put("a", 3, seed=3)
        wait_for(answer_of(3))
        bucket.remove("a/3")
        wait_for(answer_of(2))
    assert bucket.proxy.downloads.count("a/config.pbtxt") == 1
    eventually(lambda: bucket.large_files() == 1)
    bucket.remove("a")
    eventually(lambda: bucket.large_files() == 0)
    assert "READY" not in states(server, "a").values()


def test_a_dead_or_hung_store_stops_nothing_and_is_logged_once(bucket, start_server):
    bucket.put("a", 1, seed=1)
    server = start_server(bucket.flag, *POLL, env=bucket.env)
    with asking_for_addends(server, "a") as wait_for:
        bucket.proxy.before = lambda _: False
        server.wait_for_output("cannot read the repository")
        bucket.wait_for_listings(9)  # a poll tries four times
        wait_for(answer_of(1))
        bucket.put("a", 2, seed=2)
        bucket.proxy.mend()
        wait_for(answer_of(2))
        assert server.output.count("cannot read the repository") == 1
        assert "answers again" in server.output

        has_hung, never = threading.Event(), threading.Event()
        bucket.proxy.before = lambda _: has_hung.set() or never.wait(PATIENCE_S)
        assert has_hung.wait(PATIENCE_S)
        assert states(server, "a")["2"] == "READY"
        wait_for(answer_of(2))
    server.process.terminate()
    assert server.process.wait(PATIENCE_S) == 0


def test_a_kill_in_a_download_loses_nothing_and_a_restart_needs_no_store(bucket, start_server):
    bucket.put("a", 1, seed=1)
    first = start_server(bucket.flag, *POLL, env=bucket.env)
    killed = threading.Event()
    bucket.proxy.midway = lambda path: "weights" not in path or not killed.wait(PATIENCE_S)
    bucket.put("a", 2, seed=2)
    eventually(lambda: bucket.large_files() == 2)
    first.process.kill()
    first.process.wait()
    killed.set()

    bucket.proxy.mend()
    bucket.proxy.before = lambda _: False
    second = start_server(bucket.flag, *POLL, env=bucket.env)
    assert "its models are those of the cache" in second.output
    assert addend(second.triton_http, "a") == answer_of(1)
    bucket.proxy.mend()
    eventually(lambda: states(second, "a").get("2") == "READY")
    assert addend(second.triton_http, "a") == answer_of(2)
    assert bucket.proxy.downloads.count("a/1/weights.bin") == 1


def test_a_version_keeps_its_files_whatever_the_bucket_and_another_server_do(bucket, start_server):
    bucket.put("a", 1, seed=1)
    still, moving = (
        start_server(bucket.flag, *flags, env=bucket.env, ready=False) for flags in ((), POLL)
    )
    for server in (still, moving):
        server.wait_until_ready()
    assert bucket.proxy.downloads.count("a/1/weights.bin") == 1

    bucket.objects.put("a/1/weights.bin", weights(2))
    moving.wait_for_output("version 1 is ready")
    eventually(lambda: len(workers_of(moving)) == 1)
    assert addend(moving.triton_http, "a") == answer_of(2)
    crashed = still.worker
    crashed.kill()
    eventually(lambda: workers_of(still) - {crashed} and states(still, "a") == {"1": "READY"})
    assert addend(still.triton_http, "a") == answer_of(1)
    still.process.terminate()
    still.process.wait(PATIENCE_S)
    bucket.objects.put("a/notes.txt", b"Any change leads to a sweep.")
    eventually(lambda: bucket.large_files() == 1)


def test_a_download_that_fails_at_the_start_is_tried_again_and_logged_once(bucket, start_server):
    bucket.put("a", 1, seed=1)
    bucket.proxy.before = lambda path: "weights" not in path
    server = start_server(bucket.flag, *POLL, "--exit-on-error=false", env=bucket.env)
    assert states(server, "a") == {None: "UNAVAILABLE"}
    eventually(lambda: bucket.proxy.downloads.count("a/1/weights.bin") > 8)
    bucket.proxy.mend()
    eventually(lambda: states(server, "a") == {"1": "READY"})
    assert server.output.count("cannot download") == 1


def test_the_index_and_a_load_look_afresh_and_fetch_only_what_is_new(asked):
    server, bucket = asked
    bucket.put("fresh", 1, seed=1)
    assert states(server, "fresh") == states(server, "idle") == {None: None}
    assert bucket.proxy.downloads == []
    server.triton_http.load_model("fresh")
    workers = workers_of(server)

    bucket.objects.put("fresh/1/model.py", CHECKSUM.encode())
    server.triton_http.load_model("fresh")
    assert workers_of(server) == workers

    every = json.dumps(
        server.triton_http.get_model_config("fresh") | {"version_policy": {"all": {}}}
    )
    server.triton_http.load_model("fresh", config=every)
    workers = workers_of(server)
    bucket.put("fresh", 2, seed=2)
    server.triton_http.load_model("fresh", config=every)
    assert workers < workers_of(server)
    assert [addend(server.triton_http, "fresh", v) for v in (1, 2)] == [answer_of(1), answer_of(2)]
    assert len(bucket.proxy.downloads) == len(set(bucket.proxy.downloads)) == 5


def test_a_cut_download_goes_on_where_it_was_cut(asked):
    server, bucket = asked
    bucket.put("cut", 1, seed=1)
    # More cuts than obstore's own retries cover.
    cuts = iter(range(1, 7))
    bucket.proxy.midway = lambda path: "weights" not in path or not next(cuts, 0)
    server.triton_http.load_model("cut")
    assert addend(server.triton_http, "cut") == answer_of(1)
    assert bucket.proxy.downloads.count("cut/1/weights.bin") == 7


@pytest.mark.parametrize(("name", "seeds"), [("weights", [2]), ("x-shard", [1, 2])])
def test_a_model_that_changes_in_its_download_does_not_load(asked, name, seeds):
    server, bucket = asked
    bucket.put(name, 1, seed=1)

    def upload_and_cut(path):
        if is_large := path.endswith(".bin"):
            bucket.proxy.mend()
            bucket.objects.put(f"{name}/1/{name}.bin", weights(2))
        return not is_large

    bucket.proxy.midway = upload_and_cut
    assert "changed during the download" in refusal(server, name)
    assert states(server, name) == {None: None}
    server.triton_http.load_model(name)
    assert addend(server.triton_http, name) == answer_of(*seeds)


def test_a_write_that_fails_costs_only_that_load(asked):
    server, bucket = asked
    bucket.put("full", 1, seed=1)
    server.triton_http.load_model("full")
    bucket.put("full", 2, seed=2)
    process = psutil.Process(server.process.pid)
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (SIZE // 2, limits[1]))
    message = refusal(server, "full")
    process.rlimit(resource.RLIMIT_FSIZE, limits)
    assert message.endswith("cannot download full: the cache cannot take it: File too large")
    assert not list(bucket.cache.rglob("*.part"))
    assert addend(server.triton_http, "full") == answer_of(1)
    server.triton_http.load_model("full")
    assert addend(server.triton_http, "full") == answer_of(2)


def test_what_the_disk_cannot_hold_is_refused_before_its_download(asked):
    server, bucket = asked
    bucket.put("huge", 1, seed=1)
    bucket.proxy.rewrite = lambda body: body.replace(b">%d<" % SIZE, b">%d<" % 2**60)
    assert "No space left on device" in refusal(server, "huge")
    assert bucket.proxy.downloads == ["huge/config.pbtxt"]


def test_with_the_store_down_a_load_takes_the_cache_but_does_not_pretend_to_renew(asked):
    server, bucket = asked
    bucket.put("kept", 1, seed=1)
    server.triton_http.load_model("kept")
    bucket.proxy.before = lambda _: False
    assert refusal(server, "kept").endswith("cannot read the repository: the connection failed")
    server.triton_http.unload_model("kept")
    server.triton_http.load_model("kept")
    assert addend(server.triton_http, "kept") == answer_of(1)


def test_a_key_that_leads_out_of_the_repository_is_refused_by_name(asked):
    server, bucket = asked
    bucket.put("out", 1, seed=1)
    bucket.proxy.rewrite = lambda body: body.replace(b"out/1/w", b"out/1/../../../../../w")
    assert "weights.bin' is no path" in refusal(server, "out")
    assert bucket.proxy.downloads == []


def test_check_and_plan_read_a_bucket_over_tls_and_name_its_objects(store_port, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Proxy(store_port, tls) as proxy:
        bucket = Repository(proxy, tmp_path)
        bucket.put("good", 1, seed=1)
        bucket.objects.put("bad/config.pbtxt", b"\nmax_batch_sise: 1")
        url = bucket.url.replace("//", "//https://")
        # The file's keys count, and not the variables'.
        entries = {"": {}, url: {"key_id": KEY_ID, "secret_key": SECRET, "session_token": ""}}
        (tmp_path / "keys.json").write_text(json.dumps({"s3": entries}))
        env = bucket.env | {
            "AWS_SECRET_ACCESS_KEY": "another",
            "AWS_SESSION_TOKEN": "another",
            "TRITON_CLOUD_CREDENTIAL_PATH": str(tmp_path / "keys.json"),
            "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
        }
        checked, planned = (run_headrace(command, url, env=env) for command in ("check", "plan"))
    for result in (checked, planned):
        assert result.returncode == 1
        assert f"{url}/bad/config.pbtxt, line 2: unknown field" in result.stdout, result.stderr
        assert "good" in result.stdout
    assert f"headrace serve --model-repository={url}" in checked.stdout


def test_wrong_keys_stop_the_start_with_one_line_that_does_not_hold_them(bucket):
    bucket.put("a", 1, seed=1)
    result = run_headrace("serve", bucket.flag, env=bucket.env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith(
        f"cannot read the repository {bucket.url}: "
        "the store answers 403 Forbidden (SignatureDoesNotMatch)"
    )
    assert KEY_ID not in result.stderr


def test_googles_client_serves_through_the_xml_api(store_port, tmp_path, start_server):
    """SeaweedFS stands in for Google. The client signs its own token, which nobody checks."""
    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "client_email": "a@example.com", "private_key_id": "1"}
    (tmp_path / "account.json").write_text(json.dumps(account | {"private_key": key}))
    with Proxy(store_port) as proxy:
        bucket = Repository(proxy, tmp_path, "public")
        bucket.put("a", 1, seed=1)
        env = {
            "GOOGLE_APPLICATION_CREDENTIALS": os.fspath(tmp_path / "account.json"),
            "GOOGLE_BASE_URL": f"http://127.0.0.1:{proxy.server_port}",
            "TRITON_GCS_MOUNT_DIRECTORY": os.fspath(bucket.cache),
        }
        server = start_server(f"--model-repository=gs://{bucket.path}", env=env)
    assert addend(server.triton_http, "a") == answer_of(1)
    assert bucket.large_files() == 1
