import os
import pty
import signal
import socket
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.cli.terminal_text import PrintableStream, printable
from tests.server.running_server import HEADRACE, environment, eventually, run_headrace
from tests.server.text.scripted import say, scripted_server

HOSTILE = "a\x1b[2J\x1b[1;31mb\x1b]0;title\x07c\x1b]8;;link\x1b\\d\x9b3Ae\x1bc\r\x08f\n\tg"


def test_control_sequences_are_stripped_wherever_the_text_is_cut():
    assert printable(HOSTILE) == "abcdef\n\tg"
    for cut in range(len(HOSTILE)):
        screen = PrintableStream()
        assert screen.feed(HOSTILE[:cut]) + screen.feed(HOSTILE[cut:]) == "abcdef\n\tg"
    assert "".join(map(PrintableStream().feed, HOSTILE)) == "abcdef\n\tg"


@settings(derandomize=True)
@given(st.lists(st.text("\x1b\x9b\x9d\x07[]\\;1m\r")))
def test_no_control_character_ever_reaches_the_terminal(pieces):
    assert "".join(map(PrintableStream().feed, pieces)).isprintable()


def test_piped_lines_are_the_turns_of_one_conversation(start_server, tiny_checkpoint, tmp_path):
    for path in tiny_checkpoint.iterdir():
        if path.name != "generation_config.json":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "generation_config.json").write_text('{"do_sample": false, "max_new_tokens": 6}')
    server = start_server(tmp_path, "--max-model-len=256", api_key="open-sesame")
    messages, expected = [{"role": "system", "content": "Be brief"}], ""
    for line in ("One", "Two"):
        messages.append({"role": "user", "content": line})
        answer = server.openai.chat.completions.create(model=str(tmp_path), messages=messages)
        messages.append({"role": "assistant", "content": answer.choices[0].message.content})
        expected += printable(messages[-1]["content"]) + "\n"

    flags = ["--url", f"{server.url}/v1", "--system", "Be brief", "--api-key", "open-sesame"]
    result = run_headrace("chat", *flags, stdin="One\n\nTwo\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, expected, "")


def test_reasoning_is_shown_at_a_terminal_and_kept_out_of_a_pipe(tmp_path):
    line = say("<think>Hm.</think>Yes.") + "\n"
    keyboard, terminal = pty.openpty()
    with scripted_server(tmp_path) as server:
        assert run_headrace("chat", "--url", server.url, stdin=line).stdout == "Yes.\n"
        os.write(keyboard, line.encode() + b"\x04")
        command = [*HEADRACE, "chat", "--url", server.url]
        shown = subprocess.check_output(command, env=environment(), stdin=terminal, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "Hm.\n\nYes.\n" in shown


def test_ctrl_c_stops_the_answer_and_not_the_chat(server):
    cancelled = server.metric("requests_total", outcome="cancelled")
    keyboard, terminal = pty.openpty()
    chat = subprocess.Popen(
        [*HEADRACE, "chat", "--url", server.url],
        env=environment(),
        stdin=terminal,
        stdout=subprocess.PIPE,
        # A shell starts background jobs, and so perhaps these tests, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    threading.Thread(target=chat.stdout.read, daemon=True).start()
    try:
        with server.worker_paused():
            for turn in (1, 2):
                bound = server.metric("queue_time_seconds_count")
                os.write(keyboard, b"Hello\n")
                server.wait_for_metric("queue_time_seconds_count", bound + 1)
                chat.send_signal(signal.SIGINT)
                server.wait_for_metric("requests_total", cancelled + turn, outcome="cancelled")
        os.write(keyboard, b"\x04")
        eventually(lambda: chat.poll() is not None)
        assert chat.returncode == 0
    finally:
        chat.kill()
        os.close(keyboard)
        os.close(terminal)
    server.wait_for_metric("kv_cache_used_blocks", 0)


@pytest.mark.parametrize("fault", ["cannot reach", "does not exist"])
def test_a_failure_is_one_line(server, fault):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}" if fault == "cannot reach" else server.url
        result = run_headrace("chat", "--url", url, "--model", "other", stdin="Hello\n")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert fault in line
