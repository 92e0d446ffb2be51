"""`python -m tests.server.console.pictures`: the console's pictures in docs/, under a real load."""

import argparse
import json
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path

from tests.server.console.browser import chromium
from tests.server.running_server import RunningServer

ROOT = Path(__file__).parents[3]
USERS = 8
TOPICS = ("water mills", "tides", "canals", "glaciers", "rain", "bridges", "steam", "salmon")
FOLLOW_UPS = ("Why is that?", "Give an example.", "Tell me more.", "Sum it up for a child.")


def write_repository(repository):
    for name in ("smollm2", "softmax", "words"):
        shutil.copytree(ROOT / "model_repository" / name, repository / name)
    with (repository / "smollm2/config.pbtxt").open("a") as config:
        config.write("instance_group { count: 2 kind: KIND_CPU }\n")
    file = repository / "smollm2/1/model.json"
    small_cache = {"max_model_len": 2048, "max_num_seqs": 3, "kv_cache_memory_bytes": 64 << 20}
    file.write_text(json.dumps(json.loads(file.read_text()) | small_cache))


def chat(server, chance, stop):
    """Conversations of several turns, with a pause to think before each."""
    while True:
        messages = []
        for question in (f"Tell me about {chance.choice(TOPICS)}.", *FOLLOW_UPS):
            if stop.wait(chance.uniform(0, 2)):
                return
            messages.append({"role": "user", "content": question})
            body = {"model": "smollm2", "messages": messages, "max_tokens": chance.randint(30, 90)}
            answer = server.http.post("/v1/chat/completions", json=body).raise_for_status().json()
            messages.append(
                {"role": "assistant", "content": answer["choices"][0]["message"]["content"]}
            )


def infer(server, chance, stop):
    body = {"inputs": [{"name": "logits", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}]}
    while not stop.wait(chance.expovariate(10)):
        server.http.post("/v2/models/softmax/infer", json=body).raise_for_status()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=72, help="of load before the pictures")
    parser.add_argument("--folder", type=Path, default=ROOT / "docs")
    arguments, stop = parser.parse_args(), threading.Event()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_repository(Path(folder))
        with RunningServer(f"--model-repository={folder}") as server:
            server.wait_until_ready().http.get("/health").raise_for_status()
            clients = [
                threading.Thread(target=client, args=(server, random.Random(seed), stop))
                for seed, client in enumerate([*[chat] * USERS, infer])
            ]
            page = browser.new_page(
                viewport={"width": 1280, "height": 852}, device_scale_factor=1.25
            )
            try:
                for client in clients:
                    client.start()
                page.goto(f"{server.url}/ui/#model=smollm2")
                time.sleep(arguments.seconds)
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    page.screenshot(path=arguments.folder / f"console-{scheme}.png")
            finally:
                stop.set()
                for client in clients:
                    client.join()


if __name__ == "__main__":
    main()
