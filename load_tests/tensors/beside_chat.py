"""python -m load_tests.tensors.beside_chat: what a saturated classifier does to a chat's pace."""

import argparse
import asyncio
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import uvloop

from headrace.bench.loops import closed_loop
from headrace.bench.openai import OpenAi
from headrace.bench.summary import spread_ms
from headrace.bench.v2 import V2Http
from load_tests.chat.loads import ask_all
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import Run
from load_tests.tensors.models import MODELS
from load_tests.tensors.report import table
from load_tests.tensors.servers import headrace, rows_and_batches
from load_tests.terminal import positive, print_outcome

CHAT_MODEL = Path(__file__).parents[2] / "model_repository" / "smollm2"
CLASSIFIER = MODELS["resnet18"]
CLIENTS = 2 * CLASSIFIER.max_batch_size
TOKENS = 128


async def row(
    title: str, server: ServerProcess, answers: int, *, chats: bool = True, classifies: bool = True
) -> dict[str, str]:
    async def chat() -> Run:
        await asyncio.sleep(0 if chats else 2 * answers)
        stories = ["Tell me a long story."] * (answers * chats)
        return await ask_all(OpenAi(server.http, CHAT_MODEL.name), stories, 1, TOKENS)

    with server.http:
        image = V2Http(server.http).infer(CLASSIFIER.name, CLASSIFIER.tensors)
        began, (rows, _) = time.perf_counter(), rows_and_batches(server, CLASSIFIER.name)
        chatting = asyncio.create_task(chat())
        images = itertools.takewhile(lambda _: not chatting.done(), itertools.repeat([image]))
        classifying = asyncio.create_task(closed_loop(images, CLIENTS * classifies, run=Run()))
        gaps = spread_ms(pause for reply in (await chatting).replies for pause in reply.pauses_s)
        rate = (rows_and_batches(server, CLASSIFIER.name)[0] - rows) / (time.perf_counter() - began)
        (await classifying).checked()
    p50, p99 = (f"{gaps.p50:.1f}", f"{gaps.p99:.1f}") if gaps else ("", "")
    return {"load": title, "between tokens, p50 ms": p50, "p99 ms": p99, "images/s": f"{rate:.1f}"}


def rows(answers: int) -> Iterator[dict[str, str]]:
    for background in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(CHAT_MODEL, Path(folder, CHAT_MODEL.name))
            CLASSIFIER.write(Path(folder), batching=True, has_onnx_backend=True)
            setting = f"background = {str(background).lower()}"
            Path(folder, CLASSIFIER.name, "serving.toml").write_text(setting)
            with headrace().serving(Path(folder)) as server:
                uvloop.run(row("warm-up", server, 1, classifies=False))
                if not background:
                    yield uvloop.run(row("chat alone", server, answers, classifies=False))
                for title, chats in (("classifier alone", False), ("both", True)):
                    yield uvloop.run(row(f"{title}, `{setting}`", server, answers, chats=chats))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m load_tests.tensors.beside_chat")
    parser.add_argument("--answers", type=positive, default=3, help="in each row")
    answers = parser.parse_args().answers
    print_outcome(lambda: table(list(rows(answers))))


if __name__ == "__main__":
    main()
