"""A rank after the first: it repeats the first rank's calls on its own share of the model."""

import logging
import os
import socket
import sys
import threading
from typing import Any, NoReturn

from ...contract.launch import StartError
from ...contract.refusal import RefusedError
from ..choice import build_runner, collective_of
from .channel import Channel, encode, first_hung_up
from .followers import LOSS_SHOWS_WITHIN_S, store_path

log = logging.getLogger(__name__)


def main() -> NoReturn:
    logging.basicConfig(format="%(asctime)s rank %(levelname)s %(message)s")
    channel = Channel(socket.socket(fileno=sys.stdin.fileno()))
    watcher = threading.Thread(target=_end_with_first, args=(channel,), daemon=True)
    watcher.start()
    try:
        _follow(channel)
    except StartError as error:
        log.error("%s", error)
    except Exception:
        # If another rank has died, the first is about to, and the watcher ends this one quietly.
        watcher.join(2 * LOSS_SHOWS_WITHIN_S)
        log.exception("a rank failed")
    os._exit(1)


def _follow(channel: Channel) -> NoReturn:
    rank, checkpoint, options, threads, store = channel.receive()
    try:
        collective = collective_of(rank, options)
        runner: Any = build_runner(checkpoint, options, threads, collective, _unheard)
    except StartError as error:
        channel.send(encode(f"rank {rank}: {error}"))
        raise
    channel.send(encode(None))
    assert collective
    collective.connect(store_path(store))
    while True:
        match channel.receive():
            case ["load", *sizes]:
                runner.load(*sizes, _unheard)
                channel.send(encode(None))
            case ["read_blocks", blocks]:
                channel.send(encode(runner.read_blocks(blocks)))
            case ["add_adapter", digest, folder]:
                try:
                    runner.add_adapter(digest, folder)
                except RefusedError as refusal:
                    channel.send(encode(str(refusal)))
                else:
                    channel.send(encode(None))
            case [method, *arguments]:
                getattr(runner, method)(*arguments)


def _end_with_first(channel: Channel) -> None:
    first_hung_up([channel])
    os._exit(0)


def _unheard(doing: str, fraction: float | None) -> None:
    """The first rank's progress stands for all."""


main()
