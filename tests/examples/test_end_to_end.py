"""model_repository/examples: built by its command, on one server, and asked by its clients."""

import contextlib
import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from model_repository.examples.clients.images import photograph
from tests.backends.served_models import Model
from tests.server.api.v2.wire import events_of
from tests.server.running_server import RunningServer, eventually

pytestmark = pytest.mark.slow


def run(module, *arguments):
    command = [sys.executable, "-m", f"model_repository.examples.{module}", *map(str, arguments)]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    repository = tmp_path_factory.mktemp("examples")
    run("build", repository)
    with RunningServer("--model-repository", repository) as running:
        yield running.wait_until_ready()


@pytest.fixture
def client(examples):
    address = examples.url.removeprefix("http://")
    return lambda name, *arguments: run(f"clients.{name}", "--server", address, *arguments)


@contextlib.contextmanager
def pytorch_paused(server):
    with contextlib.ExitStack() as paused:
        for worker in psutil.Process(server.process.pid).children():
            if any("libtorch" in each.path for each in worker.memory_maps()):
                worker.suspend()
                paused.callback(worker.resume)
        yield


def jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return np.frombuffer(file.getvalue(), np.uint8)


def overlap(box, other):
    """Intersection over union."""
    shared = np.prod((np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])).clip(0))
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (box, other)]
    return shared / (sum(areas) - shared)


def test_three_frameworks_answer_on_one_server(examples, client):
    backends = [
        examples.triton_http.get_model_config(name)["backend"]
        for name in ("fraud", "recommender", "resnet")
    ]
    assert backends == ["fil", "tensorflow", "pytorch"]
    output = client("frameworks")
    lunch, spree = map(int, re.findall(r"fraud (\d+)%", output))
    assert (lunch < 5, spree > 70) == (True, True), output
    liked = {
        user: json.loads(items) for user, items in re.findall(r"user (\d): items (.*)", output)
    }
    genres = {user: {item // 20 for item in items} for user, items in liked.items()}
    assert genres == {"0": {0}, "3": {3}}
    assert "coffee.png: espresso" in output


def test_images_sent_apart_share_batches_and_keep_their_own_labels(examples, client):
    resnet = Model(examples, "resnet", None)
    with ThreadPoolExecutor() as thread, pytorch_paused(examples):
        output = thread.submit(client, "recognition")
        eventually(lambda: output.done() or resnet.pending() >= 8)
    lines = re.findall(r"(\w+)\.png: (.+) \d+%", output.result())
    assert len(lines) == 24
    expected = {"chelsea": "cat|tabby", "coffee": "espresso", "motorcycle_left": "moped|scooter"}
    assert [(name, label) for name, label in lines if not re.search(expected[name], label)] == []
    assert max(resnet.batches()) > 1


def test_the_detection_client_prints_labelled_boxes(client):
    assert {"cup", "spoon"} <= set(re.findall(r": (.+) \d+% at \[", client("detection")))


def test_boxes_are_in_the_pixels_of_their_own_jpeg(examples):
    cat = Image.open(photograph("chelsea.png"))
    beside = Image.new("RGB", (1000, 500), "white")
    beside.paste(cat, (500, 100))
    detect = Model(examples, "detect", None)
    answers = [detect.start({"image": jpeg(image)}) for image in (cat, beside, beside)]
    whole, pasted = (0, 0, *cat.size), (500, 100, 500 + cat.width, 100 + cat.height)
    for answer, place in zip(answers, (whole, pasted, pasted), strict=True):
        found = answer.outputs()
        assert found["labels"][0] == b"cat"
        assert overlap(found["boxes"][0], place) > 0.7


@pytest.mark.parametrize(("name", "output"), [("recognize", "probabilities"), ("detect", "scores")])
def test_a_corrupt_image_fails_only_its_own_request(examples, name, output):
    model, good = Model(examples, name, None), jpeg(Image.open(photograph("chelsea.png")))
    images = good[:0], good[: len(good) // 2], good, good[::-1].copy()
    empty, cut, whole, noise = [model.start({"image": image}) for image in images]
    for error in empty.error(), cut.error(), noise.error():
        assert error.status() == "StatusCode.INVALID_ARGUMENT"
        assert "In step 1 ('decode'): The image cannot be read" in error.message()
    assert whole.outputs()[output].max() > 0.3


def test_the_chat_client_is_told_what_only_the_passages_know(client):
    assert "Barley" in client("chat")


def test_the_chat_is_one_model_on_openais_api_and_on_v2(examples):
    listed = {each.id for each in examples.openai.models.list()}
    assert listed == {"mill_guide", "smollm2", "embed", "rerank"}
    messages = [{"role": "user", "content": "How much is a ticket?"}]
    options = {"temperature": 0, "max_tokens": 30}
    reply = examples.openai.chat.completions.create(
        model="mill_guide", messages=messages, **options
    )
    assert "7" in reply.choices[0].message.content
    assert 0 < reply.usage.completion_tokens < reply.usage.prompt_tokens
    body = {"messages": json.dumps(messages), "stream": True, **options}
    events = events_of(examples.http.post("/v2/models/mill_guide/generate_stream", json=body))
    assert "7 pounds" in events[0]["passages"][0]
    assert "".join(each["text_output"] for each in events) == reply.choices[0].message.content
    refused = examples.http.post("/v2/models/mill_guide/generate", json={"messages": "[]"})
    assert (refused.status_code, "'retrieve'" in refused.json()["error"]) == (400, True)
