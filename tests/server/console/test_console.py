"""The console in Chromium. They are in one file so that they share one browser."""

import functools
import http.server
import json
import re
import threading
from urllib.parse import urlencode

import httpx
import pytest
from playwright.sync_api import expect

from headrace.access import key_file
from tests.backends.served_models import python_model
from tests.requirements import require
from tests.server.console.browser import CHROMIUM, chromium
from tests.server.console.models import MARKUP, ODD_NAME, write_repository
from tests.server.running_server import ADMIN_FLAG, PATIENCE_S, RunningServer, eventually
from tests.server.text.scripted import say, scripted_server
from tests.tensor_models import ECHO, Gate, echo_config, write_model

pytestmark = pytest.mark.slow
expect.set_options(timeout=PATIENCE_S * 1000)

ADMIN = {"authorization": "Bearer operator"}
SOME = re.compile(r"^[\d.]*[1-9]")
"""A figure above zero."""


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM, "chromium")
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Inference is open, and administration has a key."""
    with RunningServer(*write_repository(tmp_path_factory.mktemp("console")), ADMIN_FLAG) as server:
        yield server.wait_until_ready()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        yield context.new_page()


@pytest.fixture
def visit(page):
    """Opens the console. It must log no error, and ask nothing of another origin."""
    errors, urls, origins, expected = [], [], set(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept())

    def open_console(server, *, failures=(), **place):
        """`failures` are of requests, which Chromium logs too."""
        origins.add(server.url)
        expected.extend(f"Failed to load resource: .*{each}" for each in failures)
        page.goto(f"{server.url}/ui#{urlencode(place)}")

    yield open_console
    assert [text for text in errors if not any(re.match(each, text) for each in expected)] == []
    assert {re.match("[^/]*//[^/]*", url)[0] for url in urls} == origins
    assert [url for url in urls if re.search(r"\?(?!from_version=\d+$)|operator", url)] == []
    expect(page.locator("main img")).to_have_count(0)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def fact(within, name):
    return within.locator(f'dt:text-is("{name}") + dd').last


def add_key(page, secret):
    """By keyboard, and back to where it was."""
    link(page, "Keys").press("Enter")
    page.get_by_label("Key", exact=True).fill(secret)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Key", exact=True)).to_have_value("")
    page.go_back()


def chat(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    with page.expect_request(re.compile("/v1/")) as asked:
        page.get_by_label("Message").press("Enter")
    return asked.value.post_data_json


def fill_input(page, name, values, shape=None):
    group = page.get_by_role("group", name=name)
    group.get_by_label("Values").fill(values)
    if shape is not None:
        group.get_by_label("Shape").fill(shape)


def test_the_banner_leads_to_files_that_allow_no_other_origin(served):
    address = served.wait_for_output(r"Console +(\S+)\n")[1]
    response = served.http.get(address, follow_redirects=True)
    assert response.headers["content-type"].startswith("text/html")
    policy = response.headers["content-security-policy"]
    sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'"}
    for name in ("nothing.js", "..%2Fapi%2Fapp.py", "%2Fetc%2Fpasswd"):
        assert served.http.get(f"/ui/{name}").status_code == 404
    assert "/ui" not in served.http.get("/openapi.json").text


def test_models_are_listed_and_an_admin_key_shows_why_one_failed(served, visit, page):
    visit(served)
    expect(page.get_by_role("row").filter(has_text=ODD_NAME)).to_contain_text("Version 1 ready")
    broken = page.get_by_role("row", name="broken")
    expect(broken).to_contain_text("Version 1 unavailable")
    expect(broken).to_contain_text("the server's log says why")
    add_key(page, "operator")
    expect(broken).to_contain_text(MARKUP)
    link(page, "broken").click()
    expect(page.locator(".notice")).to_contain_text(MARKUP)
    page.reload()
    expect(page.locator(".notice")).to_contain_text(MARKUP)


def test_a_chat_keeps_its_turns_and_shows_markup_as_text(served, visit, page):
    visit(served, model="scripted", tab="playground")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    chat(page, first := say(f"<think>{MARKUP}?</think>{MARKUP}"))
    expect(fact(page, "Finish")).to_have_text("stop")
    expect(page.locator(".reasoning")).to_have_text(f"{MARKUP}?")
    expect(page.locator(".text")).to_have_text(MARKUP)
    assert fact(page, "Worker").inner_text() in served.admin("GET", model="scripted").text
    link(page, "Load").click()
    link(page, "Playground").click()
    asked = chat(page, MARKUP)
    assert [each["content"] for each in asked["messages"]] == ["Be brief.", first, MARKUP, MARKUP]
    assert (asked["temperature"], "top_p" in asked) == (0, False)
    press(page, "New chat")
    assert len(chat(page, "Hello")["messages"]) == 2


def test_a_real_model_shows_timing_and_cached_tokens_and_can_be_stopped(server, visit, page):
    visit(server, failures=["400"])
    link(page, "Playground").click()
    page.get_by_label("Max tokens").fill("100000")
    chat(page, question := "What drives a water mill, and what does a headrace do? " * 4)
    expect(page.locator(".answer .notice")).to_contain_text("65536")
    expect(page.get_by_label("Message")).to_have_value(question)
    page.get_by_label("Max tokens").fill("8")
    page.get_by_label("Temperature").fill("0")
    for _ in range(2):
        press(page, "New chat")
        chat(page, question)
        expect(fact(page, "Tokens")).to_have_text(SOME)
    expect(fact(page, "Cached")).to_have_text(SOME)
    expect(fact(page, "First token")).to_have_text(SOME)

    cancelled = server.metric("requests_total", outcome="cancelled")
    bound = server.metric("queue_time_seconds_count")
    with server.worker_paused():
        chat(page, "Go on.")
        server.wait_for_metric("queue_time_seconds_count", bound + 1)
        press(page, "Stop")
        expect(fact(page, "Finish")).to_have_text("stopped by you")
        server.wait_for_metric("requests_total", cancelled + 1, outcome="cancelled")

    link(page, "Load").click()
    with server.stream_endlessly():
        for title in ("Throughput", "Time between tokens", "KV cache use"):
            expect(card(page, title).locator("> p b")).to_have_text(SOME)


def test_each_workers_counts_add_up_to_the_models_metrics(served):
    for n in range(6):
        served.complete(model="scripted", prompt=say("word " * n)).raise_for_status()
    (load,) = (
        each for each in served.http.get("/ui/data/load").json() if each["name"] == "scripted"
    )
    for count, metric in {
        "generated_tokens": "generated_tokens_total",
        "prompt_tokens": "prompt_tokens_total",
        "first_tokens": "time_to_first_token_seconds_count",
        "first_token_s": "time_to_first_token_seconds_sum",
        "between_tokens_s": "time_between_tokens_seconds_sum",
    }.items():
        total = sum(part["counts"][count] for part in load["parts"])
        assert 0 < total == pytest.approx(served.metric(metric, model="scripted"))


def test_rates_are_over_a_window_and_start_again_after_a_gap_or_a_new_worker(served, visit, page):
    visit(served, model="scripted")
    expect(card(page, "Workers").get_by_role("row", name="Ready")).to_have_count(2)
    expect(card(page, "Queue").locator(".stroke")).to_have_count(3)
    rates = page.evaluate(
        """async (counts) => {
          const history = new (await import("./history.js")).History();
          const models = (tokens) => [{ name: "m", parts: [{ version: 1, counts: { tokens } }] }];
          counts.forEach((count, n) => history.add(count === null ? [] : models(count), 5 * n));
          return history.of("m").map(({ parts }) => String([...parts.values()][0]?.rates.tokens));
        }""",
        [0, 50, 200, 250, 10, 20, None, 900, 905],
    )
    assert rates == ["NaN", "10", "20", "20", "NaN", "2", "undefined", "NaN", "1"]


def test_a_tensor_models_example_runs_and_its_values_come_back_exactly(served, visit, page):
    visit(served, failures=["400"])
    link(page, ODD_NAME).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD_NAME)
    expect(page.locator(".tabs a")).to_have_text(["Load", "Try it", "Rollout", "Drift"])
    expect(link(page, "Load")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("group")).to_have_count(5)
    press(page, "Run")
    outputs = card(page, "Outputs")
    expect(outputs.locator("pre")).to_have_text(
        ["0, 0", "0, 0", "0.5, 0.5", "false, false", '"text", "text"']
    )
    given = [
        f"{-(2**63)}, {2**53 + 1}",
        f"{2**64 - 1}, 1",
        "NaN, -Infinity",
        "true, false",
        f'{json.dumps(MARKUP)}, "1e5, NaN"',
    ]
    for n, values in enumerate(given):
        fill_input(page, f"INPUT{n}", values)
    press(page, "Run")
    expect(outputs.locator("pre")).to_have_text(given)
    for values, shape, cause in (
        ("1, two", "1, 2", "values of INPUT0"),
        ("1", "1, -2", "shape of INPUT0"),
        ("1", "100000, 100000", "too large"),
        ("1.5", "1, 2", "cannot hold 1.5"),
    ):
        fill_input(page, "INPUT0", values, shape)
        press(page, "Run")
        expect(outputs).to_contain_text(cause)


def test_a_tensor_models_requests_are_charted(served, visit, page):
    visit(served, model="repeater", tab="tensors")
    fill_input(page, "IN", "4, 5, 6", "3")
    press(page, "Run")
    expect(card(page, "Outputs")).to_contain_text(re.compile(r'"OUT":4.*"OUT":5.*"OUT":6', re.S))
    link(page, "Load").click()
    body = {"IN": [1]}
    figure = card(page, "Batch size").locator("> p b")
    eventually(
        lambda: (
            served.http.post("/v2/models/repeater/generate_stream", json=body)
            and figure.inner_text() == "1"
        )
    )
    card(page, "Batch size").locator(".plot").hover()
    expect(page.locator(".probe")).to_contain_text("Version 1")


def add(server, value):
    body = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1], "data": [value]}]}
    return server.http.post("/v2/models/adder/infer", json=body).json()["outputs"][0]["data"][0]


def test_drift_is_shown_and_a_new_baseline_can_be_taken(served, visit, page):
    def send_until(value, *states):
        report = functools.partial(served.http.get, "/admin/models/adder/drift", headers=ADMIN)
        eventually(lambda: add(served, value) and report().json()["state"] in states)

    visit(served, model="repeater", tab="drift")
    expect(page.get_by_text("needs an admin key")).to_be_visible()
    add_key(page, "operator")
    expect(page.get_by_text("Drift is not watched")).to_be_visible()
    send_until(1, "steady")
    send_until(9, "drifted")
    visit(served, model="adder", tab="drift")
    expect(fact(page, "State")).to_have_text("Drifted")
    feature = page.get_by_role("region", name="INPUT0")
    expect(feature).to_contain_text("Drifted")
    expect(feature.get_by_role("img")).to_have_accessible_name(
        re.compile("100% then.*; .* 0% then")
    )
    press(page, "Take a new baseline")
    expect(fact(page, "State")).to_have_text("Learning")


def test_a_rollout_is_followed_promoted_and_rolled_back(served, visit, page):
    visit(served, model="adder", tab="rollout", failures=["409"])
    add_key(page, "operator")
    expect(fact(page, "State")).to_have_text("Shadow")
    assert add(served, 0) == 1
    expect(fact(card(page, "Shadow comparison"), "Differed")).to_have_text(SOME)
    expect(card(page, "Objectives").get_by_role("row", name="Errors")).to_contain_text("Within")
    wish = {"mode": "canary", "percent": 25}
    served.http.put("/admin/models/adder/rollout", json=wish, headers=ADMIN).raise_for_status()
    weights = card(page, "Traffic").locator("td:nth-child(2)")
    expect(weights).to_have_text(["75%", "25%"])

    outcome = page.locator("#page [role=alert]")
    for button, state, version in (("Promote", "Promoted", 2), ("Roll back", "Rolled back", 1)):
        press(page, button)
        expect(fact(page, "State")).to_have_text(state)
        expect(outcome).to_be_empty()
        assert add(served, 0) == version
    expect(card(page, "Rolled back")).to_contain_text("Version 2")
    press(page, "Roll back")
    expect(outcome.locator(".bad")).to_contain_text("version")


def test_a_key_shows_only_what_it_may_see(tmp_path, start_server, visit, page):
    for name in ("mine", "theirs"):
        write_model(tmp_path / "models", name, echo_config(), {"1/model.py": ECHO})
    keys = tmp_path / "keys.toml"
    for name, fields in {"shop": {"models": ["mine"]}, "ann": {"rights": ["admin"]}}.items():
        key_file.add_key(keys, name, {"sha256": key_file.digest_of(name.encode()), **fields})
    server = start_server(f"--model-repository={tmp_path / 'models'}", f"--key-file={keys}")
    for path in ("/ui/data/models", "/ui/data/load"):
        text = server.http.get(path, headers={"authorization": "Bearer shop"}).text
        assert ("mine" in text, "theirs" in text) == (True, False)

    visit(server, model="mine", failures=["401"])
    expect(page.get_by_role("heading", level=1)).to_have_text("This server needs a key")
    for secret in ("wrong", "é 水", "shop"):
        page.get_by_label("Key", exact=True).fill(secret)
        press(page, "Add key")
        if secret != "shop":
            expect(page.get_by_text("does not know this key")).to_be_visible()
    expect(card(page, "Throughput")).to_be_visible()
    expect(page.locator("#models a")).to_have_text(["All models1", "minepython"])
    link(page, "Drift").click()
    expect(page.get_by_text("needs an admin key")).to_be_visible()
    link(page, "Load").click()
    add_key(page, "ann")
    expect(page.locator("#models")).to_contain_text("theirs")

    key_file.remove_key(keys, "shop")
    expect(page.get_by_text("needs a key with the right to inference")).to_be_visible()
    link(page, "Keys").click()
    press(page, "Forget keys")
    expect(page.get_by_role("heading", level=1)).to_have_text("This server needs a key")
    assert "ann" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_it_follows_a_server_that_loads_goes_away_and_comes_back(
    tmp_path, start_server, visit, page
):
    slow = """
        def initialize(self, args):
            with socket.socket(socket.AF_UNIX) as gate:
                gate.connect(json.loads(args["model_config"])["parameters"]["gate"]["string_value"])
                gate.sendall(b"0\\n")
                gate.recv(1)

        def execute(self, requests):
            pass
    """
    with Gate() as gate:
        files = python_model(slow, "import socket")
        write_model(tmp_path / "first", "slow", echo_config() + gate.config, files)
        first = start_server(f"--model-repository={tmp_path / 'first'}", ready=False)
        visit(first, model="slow", failures=["net::ERR_"])
        expect(page.get_by_text("The model is loading")).to_be_visible()
        expect(page.locator("#health")).to_have_text("Not ready")
        gate.arrival().release()
    expect(card(page, "Throughput")).to_be_visible()

    first.process.terminate()
    first.process.wait()
    expect(page.locator("#health")).to_have_text("No answer")
    (second := tmp_path / "second").mkdir()
    port = f"--http-port={httpx.URL(first.url).port}"
    start_server(f"--model-repository={second}", "--model-control-mode=explicit", port)
    expect(page.get_by_text("No such model")).to_be_visible()
    link(page, "Headrace").click()
    expect(page.get_by_text("No models")).to_be_visible()

    for n in range(300):
        write_model(second, f"model-{n:03}", echo_config(), {"1/model.py": ECHO})
    expect(page.locator("tbody tr")).to_have_count(300)
    page.get_by_label("Filter models").fill("MODEL-29 not loaded")
    expect(page.locator("tbody tr")).to_have_count(10)


def test_a_name_with_a_slash_works_on_a_narrow_window(tmp_path, visit, page):
    page.set_viewport_size({"width": 360, "height": 640})
    name = f"org/{'long' * 20}"
    with scripted_server(tmp_path, f"--served-model-name={name}", template=None) as server:
        visit(server)
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        is_within = "main => main.scrollWidth <= main.clientWidth"
        expect(card(page, "Workers")).to_be_visible()
        assert page.locator("main").evaluate(is_within)
        link(page, "Playground").click()
        assert "prompt" in chat(page, say("x" * 300))
        expect(fact(page, "Finish")).to_have_text(re.compile("stop|length"))
        assert page.locator("main").evaluate(is_within)
        page.goto("about:blank")


@pytest.fixture
def other_origin(tmp_path):
    (tmp_path / "index.html").write_text("<!doctype html><title>Another site</title>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_on_another_origin_cannot_drive_a_keyless_server(server, page, other_origin):
    # A browser sends this without asking the server first.
    post = """([url, body]) => fetch(url, { method: "POST", mode: "no-cors", body })
                .then((response) => response.text())"""
    request = [f"{server.url}/v1/completions", '{"model": "tiny", "prompt": "Hi", "max_tokens": 1}']
    before = server.metric("requests_total", outcome="length")
    page.goto(other_origin)
    page.evaluate(post, request)
    assert server.metric("requests_total", outcome="length") == before
    read = "(url) => fetch(url).then(() => 'read', () => 'refused')"
    assert page.evaluate(read, f"{server.url}/ui/data/models") == "refused"

    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f'<iframe src="{server.url}/ui/"></iframe>')
    page.set_content(f'<form method="post" action="{request[0]}"><button>Go</button></form>')
    with page.expect_response(request[0]) as submitted:
        press(page, "Go")
    assert submitted.value.status == 403
    page.wait_for_url(request[0])

    page.goto(f"{server.url}/ui/")
    page.evaluate(post, request)
    server.wait_for_metric("requests_total", before + 1, outcome="length")
