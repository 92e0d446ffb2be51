"""The key file, its command, and the logic of what a key allows."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.access.key_file import KeyEntry, add_key, read_keys, remove_key
from headrace.access.keys import Keys
from headrace.access.rates import Allowance
from headrace.access.rights import Right
from headrace.batching.policy import BatchPolicy
from headrace.core.caller import Caller, jointly
from headrace.core.errors import OperatorError, RateLimitError, UnauthenticatedError
from tests.server.running_server import run_headrace

A, B = "a" * 64, "b" * 64
# Every later release must read this as it is.
VERSION_1 = f"""version = 1

# The web shop.
[keys.shop]
sha256 = "{A}"
rights = ["inference", "shared_memory"]
tenant = "café"
models = [
  "llama",
  "llama:*",
]
priority = -1
requests_per_minute = 600
tokens_per_minute = 100_000

# Ask before removing.
[keys."ann@example.com"]
sha256 = "{B}"
"""
SHOP = KeyEntry(A, ("inference", "shared_memory"), "café", ("llama", "llama:*"), -1, 600, 100_000)


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "keys.toml").write_text(VERSION_1)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_read_however_it_was_saved(file, encoding):
    file.write_text(VERSION_1.replace(A, A.upper()), encoding, newline="\r\n")
    assert read_keys(file) == {"shop": SHOP, "ann@example.com": KeyEntry(B)}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("version = 1", "", "line 1: .*version = 1"),
        ("version = 1", "\nversion = 2", "line 2: .*later release"),
        ("[keys.shop]", "[key.shop]", r"line 4: .*\[keys.NAME\]"),
        (A, "hr-a-key-pasted-by-mistake", "line 5: .*64 hexadecimal digits in quotes$"),
        ('"shared_memory"', '"root"', "line 6: .*rights must be"),
        ('"shared_memory"', '"admin"', "line 8: .*both models and the right admin"),
        ("priority = -1", "priority = high", "line 12: not valid TOML"),
        ("= 600", "= 0", "line 13: .*from 1 up"),
        ("tokens_per_minute", "tokens", "line 14: .*unknown field `tokens`"),
        ('"ann@example.com"', "shop", "line 17: not valid TOML"),
        (f'sha256 = "{B}"', "", "line 17: .*missing.*sha256"),
        (B, A, "line 18: .*same key as 'shop'"),
    ],
)
def test_a_mistake_names_its_line(file, old, new, told):
    file.write_text(VERSION_1.replace(old, new))
    with pytest.raises(OperatorError, match=told):
        read_keys(file)


def test_changes_keep_what_people_wrote(file):
    add_key(file, "néw.one", {"sha256": "c" * 64, "tenant": 'a "b" \\ é'})
    assert read_keys(file)["néw.one"].tenant == 'a "b" \\ é'
    remove_key(file, "néw.one")
    assert file.read_text() == VERSION_1
    remove_key(file, "shop")
    assert list(read_keys(file)) == ["ann@example.com"]
    assert "# Ask before removing." in file.read_text()


def test_keys_that_are_added_at_once_all_arrive(tmp_path):
    file = tmp_path / "keys.toml"
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: add_key(file, f"k{n}", {"sha256": f"{n:064}"}), range(8)))
    assert (len(read_keys(file)), list(tmp_path.iterdir())) == (8, [file])


def test_the_command_shows_a_key_once(tmp_path):
    flag = f"--key-file={(file := tmp_path / 'keys.toml')}"
    key = run_headrace("keys", "add", "shop", flag, "--models=a,b", "--priority=-1").stdout.strip()
    digest = hashlib.sha256(key.encode()).hexdigest()
    assert read_keys(file) == {"shop": KeyEntry(digest, models=("a", "b"), priority=-1)}
    assert file.stat().st_mode & 0o777 == 0o600
    again = run_headrace("keys", "add", "shop", flag)
    assert (again.returncode, again.stdout, "already" in again.stderr) == (1, "", True)
    listed = run_headrace("keys", "list", flag).stdout.splitlines()[1]
    assert listed.split() == ["shop", "inference", "shop", "a,b", "-1", "-", "-"]
    assert run_headrace("keys", "remove", "shop", flag).returncode == 0
    assert read_keys(file) == {}


def test_a_file_with_no_keys_lets_nobody_in(file):
    file.write_text("version = 1")
    keys = Keys(file=file)
    assert not keys.is_open
    for right in set(Right) - {Right.NONE}:
        with pytest.raises(UnauthenticatedError):
            keys.require(right, b"Bearer any")


def test_an_allowance_fills_evenly_and_a_debt_must_be_paid():
    now = [0.0]
    tokens = Allowance("tokens", 60, lambda: now[0])
    tokens.charge(90)
    now[0] = 30
    with pytest.raises(RateLimitError, match="in 1 s"):
        tokens.check()
    now[0] = 31
    tokens.check()
    now[0] = 1000
    assert [value for _, value in tokens.headers()] == [b"60", b"60", b"0.000s"]


def test_only_a_star_is_special_in_a_models_name():
    caller = Caller(limits=(("a[1]?", "org/*"),))
    names = "a[1]?", "org/x:y", "a1x", "org", "xorg/x"
    assert [*map(caller.may_call, names)] == [True, True, False, False, False]
    assert not Caller(limits=((),)).may_call("")


@pytest.mark.parametrize(
    ("of_key", "asked", "level"), [(0, 1, 3), (0, 4, 4), (-1, 0, 2), (-9, 0, 1), (9, 1, 5)]
)
def test_a_keys_priority_bounds_a_tensor_models_level(of_key, asked, level):
    assert BatchPolicy(levels=5, default_level=3).level_of(asked, of_key) == level


def test_a_call_for_several_callers_gets_only_what_each_would():
    bills = [Allowance("tokens", 100, lambda: 0) for _ in range(2)]
    one = Caller("1", "red", "red", (("a", "b"),), -5, accounts=(bills[0],))
    other = Caller("2", "blue", "blue", (("b", "c"),), 3, accounts=(bills[1],))
    both = jointly({one, other})
    assert ([*filter(both.may_call, "abc")], both.priority) == (["b"], 3)
    assert both.tenant not in ("", "red", "blue", jointly({one, other}).tenant)
    both.charge(10)
    assert [each.headers()[1][1] for each in bills] == [b"95", b"95"]
