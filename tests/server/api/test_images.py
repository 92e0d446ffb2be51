"""Images in a request, and those that it points to on a loopback server of the test's own."""

import asyncio
import http.server
import io
import threading
from urllib.parse import unquote

import PIL.Image
import pytest

from headrace.api import image_fetching
from headrace.api.images import image_at
from headrace.core import images
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Image, Message
from tests.server.api import strict
from tests.server.api.samples import data_url, png
from tests.server.running_server import TINY_FLAGS, run_headrace
from tests.server.text.scripted import scripted_server


class Pictures(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        kind, _, rest = self.path[1:].partition("/")
        if kind == "stall":
            self.server.closing.wait()
            return
        self.send_response({"to": 302, "loop": 302, "missing": 404}.get(kind, 200))
        self.send_header("location", unquote(rest) or self.path)
        self.send_header("set-cookie", "a=b")
        self.end_headers()
        self.wfile.write(b"Some text" if kind == "text" else png())

    def log_message(self, *_):
        pass


def serve_pictures():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pictures) as server:
        server.seen, server.closing = [], threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


listed = pytest.fixture(serve_pictures, name="listed")
unlisted = pytest.fixture(serve_pictures, name="unlisted")


def fetch(hosts, *urls):
    message = Message("user", tuple(image_at(url, "field") for url in urls))
    return asyncio.run(image_fetching.fetched((message,), hosts))[0].content


def chat(server, url, **fields):
    content = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": url}}]
    body = {"model": "tiny", "messages": [{"role": "user", "content": content}]} | fields
    return server.http.post("/v1/chat/completions", json=body)


@pytest.mark.slow
def test_a_model_that_takes_images_answers_as_transformers_does(start_server, tmp_path):
    from tests.tiny_vision_models import picture, save_tiny_vision_model  # torch

    model, processor = save_tiny_vision_model(tmp_path)
    server, texts = start_server(tmp_path, *TINY_FLAGS), []
    for file in (picture(1), picture(2)):
        pictures = [PIL.Image.open(io.BytesIO(file))]
        inputs = processor(
            images=pictures, text=["user: See<image>assistant:"], return_tensors="pt"
        )
        length = inputs["input_ids"].shape[1]
        expected = model.generate(**inputs, max_new_tokens=8, do_sample=False)[0, length:]
        answer = chat(server, data_url(file), temperature=0, max_tokens=8).json()
        texts.append(answer["choices"][0]["message"]["content"])
        assert answer["usage"]["prompt_tokens"] == length
        assert texts[-1] == processor.decode(expected, skip_special_tokens=True)
    assert texts[0] != texts[1]
    assert chat(server, data_url(png()[:40])).status_code == 400


def test_a_model_that_takes_none_says_so(server):
    response = chat(server, data_url(png()))
    assert response.status_code == 400
    assert "image" in response.json()["error"]["message"]


def test_a_data_url_works_and_a_remote_one_is_off_by_default(scripted, unlisted):
    assert "See(|image|)" in chat(scripted, data_url(png())).text
    response = chat(scripted, f"{unlisted.url}/a")
    assert strict.refusal(response) == "messages[0].content[1].image_url"
    assert "--allowed-media-domains" in response.text
    assert not unlisted.seen


def test_every_format_fetches_from_a_listed_host_and_a_stored_turn_keeps_its_image(
    tmp_path, listed
):
    url = f"{listed.url}/a"
    with scripted_server(tmp_path, f"--allowed-media-domains={listed.host}") as server:
        assert "See(|image|)" in chat(server, url).text
        block = {"type": "image", "source": {"type": "url", "url": url}}
        body = {
            "model": "tiny",
            "max_tokens": 99,
            "messages": [{"role": "user", "content": [block]}],
        }
        assert "(|image|)" in server.http.post("/v1/messages", json=body).text
        input = [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
        create = server.openai.responses.create
        first = create(model="tiny", input=input, max_output_tokens=1)
        assert (
            "(|image|)" in create(model="tiny", input="", previous_response_id=first.id).output_text
        )
    assert len(listed.seen) == 3
    assert url not in server.output


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://127.0.0.1/a.png", "base64 data URL"),
        ("data:image/png,abc", "base64 data URL"),
        ("data:image/png;base64,a?c", "not valid base64"),
        (data_url(b"Some text"), "not a PNG"),
    ],
)
def test_what_is_no_image_is_refused(scripted, url, cause):
    assert cause in chat(scripted, url).json()["error"]["message"]


def test_a_fetch_takes_no_proxy_credentials_or_cookies(listed, unlisted, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, unlisted.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert fetch({listed.host}, f"{listed.url}/to/%2Fa") == (Image("image/png", png()),)
    assert [path for path, _ in listed.seen] == ["/to/%2Fa", "/a"]
    assert not any("authorization" in each or "cookie" in each for _, each in listed.seen)
    assert not unlisted.seen


def test_neither_a_redirect_nor_a_user_name_leads_off_the_list(listed, unlisted):
    with pytest.raises(InvalidRequestError, match=f"is redirected to '{unlisted.host}'"):
        fetch({listed.host}, f"{listed.url}/to/{unlisted.url}/a")
    with pytest.raises(InvalidRequestError, match="no user name"):
        fetch({listed.host}, f"http://{listed.host}@{unlisted.host}/a")
    with pytest.raises(InvalidRequestError, match="not in the server's"):
        fetch({"127.0.0.1"}, f"{unlisted.url}/a")
    assert not unlisted.seen


@pytest.mark.parametrize(
    ("paths", "limit", "cause"),
    [
        (["missing"], None, "answered 404"),
        (["text"], None, "not a PNG"),
        (["loop"], None, "more than 3 times"),
        (["a"] * 17, None, "16 images"),
        (["a"], (images, "MAX_IMAGE_BYTES", 50), "larger than 50 bytes"),
        (["a", "b", "c"], (image_fetching, "_MAX_REMOTE_BYTES", 2 * len(png())), "exceed"),
        (["stall"], (image_fetching, "_TIME_LIMIT_S", 0.05), "took more than"),
    ],
)
def test_a_fetch_is_bounded(listed, monkeypatch, paths, limit, cause):
    if limit:
        monkeypatch.setattr(*limit)
    with pytest.raises(InvalidRequestError, match=cause):
        fetch({listed.host}, *(f"{listed.url}/{path}" for path in paths))


def test_a_url_in_place_of_a_host_stops_the_start(tmp_path):
    result = run_headrace(
        "serve", "--model-repository", tmp_path, "--allowed-media-domains=http://127.0.0.1/"
    )
    assert result.returncode != 0
    assert "takes HOST or HOST:PORT" in result.stderr
