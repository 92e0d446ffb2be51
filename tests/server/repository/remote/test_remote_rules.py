"""Addresses, credentials and listings. No client is made here, so nothing is dialled."""

import json
import sys

import pytest
from hypothesis import given, strategies

from headrace.cli.repository_flags import RepositoryFlags
from headrace.core.errors import OperatorError
from headrace.repository.remote.address import Address
from headrace.repository.remote.bucket import Bucket
from headrace.repository.remote.credentials import Access, access_to
from headrace.repository.remote.listing import Object, Settling, models_among

S3, AZURE = Address.parse("s3://bucket/models"), Address.parse("as://account/container/models")
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://b", ("s3", "b", "", "", "")),
        ("s3://b.c//x//y@2/", ("s3", "b.c", "x/y@2", "", "")),
        ("s3://minio:9000/b/x", ("s3", "b", "x", "http://minio:9000", "")),
        ("s3://https://s3.example.com:443/b/x", ("s3", "b", "x", "https://s3.example.com:443", "")),
        ("s3://http://[::1]:9000/b", ("s3", "b", "", "http://[::1]:9000", "")),
        ("gs://b/my models", ("gs", "b", "my models", "", "")),
        ("as://a/c/x/y", ("as", "c", "x/y", "", "a")),
        ("as://a.blob.core.windows.net/c", ("as", "c", "", "", "a")),
        ("az://c/x", ("as", "c", "x", "", "")),
    ],
)
def test_tritons_addresses_are_read_from_a_flag_or_among_a_variables(url, expected, monkeypatch):
    found = Address.parse(url)
    assert (found.provider, found.bucket, found.prefix, found.endpoint, found.account) == expected
    monkeypatch.setenv("HEADRACE_MODEL_REPOSITORY", text := f"/a b:{url}:c")
    assert RepositoryFlags(None, text.split()).repositories == ["/a b", url, "c"]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://", "write s3://BUCKET/PATH"),
        ("s3://host:9000", "write s3://BUCKET/PATH"),
        ("gs://b/../c", "write gs://BUCKET/PATH"),
        ("as://account", "write as://ACCOUNT/CONTAINER/PATH"),
        ("s3://id:hunter/2@host:9000/b", "cannot hold credentials"),
        ("s3://https://id:hunter2@host/b", "cannot hold credentials"),
        ("as://a/c?sig=hunter2", "cannot hold credentials"),
    ],
)
def test_a_bad_address_says_how_to_write_it_and_repeats_no_secret(url, words):
    with pytest.raises(OperatorError, match=words) as caught:
        Address.parse(url)
    assert "hunter" not in str(caught.value)


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(OperatorError, match=r"pip install '\.\[storage\]'"):
        Bucket(S3, Access({}))


def test_variables_come_before_what_aws_configure_wrote(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile p]\nregion = eu-west-1\ns3 =\n  a = b\n")
    (tmp_path / ".aws/credentials").write_bytes(
        b"\xef\xbb\xbf[p]\r\naws_access_key_id=its\r\naws_secret_access_key = own%\r\n"
    )
    variables = {"HOME": str(tmp_path), "AWS_PROFILE": "p"}
    access = access_to(S3, variables)
    assert (access.keys["secret_access_key"], access.config["region"]) == ("own%", "eu-west-1")
    access = access_to(S3, variables | KEYS | {"AWS_DEFAULT_REGION": "us-west-2"})
    assert (access.keys["secret_access_key"], access.config["region"]) == ("secret", "us-west-2")
    assert "secret" not in repr(access)
    with pytest.raises(OperatorError, match="profile 'other' has no keys"):
        access_to(S3, variables | {"AWS_PROFILE": "other"})
    with pytest.raises(OperatorError, match="needs both"):
        access_to(S3, {"AWS_ACCESS_KEY_ID": "id"})


def test_with_no_keys_and_the_metadata_service_off_requests_are_unsigned(tmp_path):
    off = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
    assert access_to(S3, off).config["skip_signature"]
    for other in (KEYS, {"AWS_WEB_IDENTITY_TOKEN_FILE": "/token"}):
        assert "skip_signature" not in access_to(S3, off | other).config


def test_virtual_addressing_puts_the_bucket_in_the_host():
    variables = KEYS | {"S3_USE_VIRTUAL_ADDRESSING": "true"}
    config = access_to(Address.parse("s3://https://example.com:443/b"), variables).config
    assert config["aws_endpoint_url_s3"] == "https://b.example.com:443"


def test_azure_takes_a_key_or_an_identity_and_is_otherwise_anonymous():
    assert access_to(AZURE, {}).config == {"account_name": "account", "skip_signature": True}
    keyed = {"AZURE_STORAGE_ACCOUNT": "a", "AZURE_STORAGE_KEY": "k"}
    assert access_to(AZURE, keyed).config == {"account_name": "a", "account_key": "k"}
    identity = keyed | {
        "AZURE_STORAGE_AUTH_TYPE": "managed_identity",
        "AZURE_STORAGE_CLIENT_ID": "c",
    }
    assert access_to(AZURE, identity).config == {"account_name": "a", "client_id": "c"}
    with pytest.raises(OperatorError, match="AZURE_STORAGE_ACCOUNT"):
        access_to(Address.parse("az://container"), {})


def test_the_credential_files_longest_match_counts_and_its_faults_quote_nothing(tmp_path):
    file = tmp_path / "keys.json"
    variables = {"TRITON_CLOUD_CREDENTIAL_PATH": str(file), "AZURE_STORAGE_KEY": "not this"}
    entries = {
        "gs": {"": "/any", "gs://b": "/own", "gs://b/other": "/other"},
        "as": {"as://account/": {"account_str": "", "account_key": "k"}},
    }
    file.write_text(json.dumps(entries))
    for url, path in (("gs://b/x", "/own"), ("gs://c", "/any")):
        assert access_to(Address.parse(url), variables).config == {"application_credentials": path}
    assert access_to(AZURE, variables).config == {"account_name": "account", "account_key": "k"}
    with pytest.raises(OperatorError, match="has no credentials for s3://bucket/models"):
        access_to(S3, variables)
    file.write_text('{"s3": {"": {\n"secret_key": hunter2}}}')
    with pytest.raises(OperatorError, match=r"line 2: not valid JSON$"):
        access_to(S3, variables)


def test_folder_markers_strays_and_hidden_names_are_no_files():
    empty = ("m", "m/1", "m/2", "m/2/lib", "m/2/lib/__init__.py")
    others = ("README", "notes/a", ".trash/1/a", "m/.3/a", "m/2/.libs/a", "m/config.pbtxt")
    objects = [*(Object(key, 0, "") for key in empty), *(Object(key, 1, "") for key in others)]
    (model,) = models_among(objects).values()
    assert model.versions == ("1", "2")
    assert [each.path for each in model.objects] == [
        "2/.libs/a",
        "2/lib/__init__.py",
        "config.pbtxt",
    ]
    assert [each.path for each in model.part(["1"])] == ["config.pbtxt"]


@given(strategies.lists(strategies.sampled_from(["", ".", "..", "1", "a"]), min_size=1, max_size=6))
def test_no_key_leads_out_of_its_model(steps):
    for key in ("/".join(steps), "/".join(["m", "1", *steps])):
        for name, model in models_among([Object(key, 1, "")]).items():
            paths = [name, *(step for each in model.objects for step in each.path.split("/"))]
            assert {"", ".", ".."}.isdisjoint(paths)


def test_a_change_counts_once_it_has_been_still_for_a_poll():
    def listed(*shards):
        return models_among(Object(f"m/1/{shard}", 1, "") for shard in shards)

    settling, old = Settling(15), listed("a")
    assert settling.models(old, listed("a", "b"), now_s=0) == old
    assert settling.models(old, listed("a", "b", "c"), now_s=15) == old
    assert settling.models(old, listed("a", "b", "c"), now_s=20) == old
    assert settling.models(old, listed("a", "b", "c"), now_s=30) == listed("a", "b", "c")
    assert settling.models(old, {}, now_s=45) == old
    assert settling.models(old, {}, now_s=60) == {}
