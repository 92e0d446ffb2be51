"""What passes between ranks arrives as it was sent, and is only ever plain data."""

import socket
from pathlib import Path

import numpy as np
import pytest

from headrace_engines.embedded.draws import Draw, Edits, Sampler
from headrace_engines.embedded.parallel.channel import Channel, encode, first_hung_up
from headrace_engines.embedded.runner import Chunk


def test_arguments_arrive_whole_until_the_other_end_hangs_up():
    ours, theirs = map(Channel, socket.socketpair())
    plain = [Chunk(1, [-1], 7, [3, 2], 1, "digest"), b"\0\xff", Path("a/b"), None]
    added = np.array([5, 9]), np.array([-np.inf, 0.1], np.float32)
    sampler = Sampler(temperature=0.1, seed=2**64 - 1)
    ours.send(encode(plain, Draw(sampler, edits=Edits(added=added))))
    assert first_hung_up([theirs], 0) is None
    ours.close()
    assert first_hung_up([theirs]) == 0
    arrived, draw = theirs.receive()
    assert (arrived, draw.sampler) == (plain, sampler)
    for got, sent in zip(draw.edits.added, added, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
    with pytest.raises(EOFError):
        theirs.receive()
    theirs.close()


def test_no_other_object_is_sent():
    with pytest.raises(TypeError, match="cannot be sent"):
        encode(Chunk(1, [1], 0, [0], 1, media=object()))
