"""The frames between the server and a worker."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace_backends.contract.channel import Channel, ChannelError, create_memory


def both_ends():
    memory = create_memory()
    try:
        return Channel(memory, is_server=True), Channel(memory, is_server=False)
    finally:
        os.close(memory)


def read(channel, data):
    return [(bytes(message), bytes(payload)) for message, payload in channel.unpack(data)]


# A payload to send, how much of the socket's backlog is then read, and whether memory goes back.
STEPS = st.tuples(
    st.sampled_from([0, 1, 16384, 16385, 50_000, 200_000]), st.integers(0, 20_000), st.booleans()
)


@given(st.lists(STEPS, max_size=20))
def test_messages_arrive_whole_and_in_order_however_the_socket_cuts_them(steps):
    sender, receiver = both_ends()
    sent, received, backlog = [], [], b""
    for number, (size, cut, hands_back) in enumerate(steps):
        sent.append((b"%d" % number, bytes([number]) * size))
        message, payload = sent[-1]
        backlog += sender.pack(message, [payload[:7], payload[7:]])
        received += read(receiver, backlog[:cut])
        backlog = backlog[cut:]
        if hands_back:
            assert read(sender, receiver.pack(b"")) == []
    assert received + read(receiver, backlog) == sent
    read(sender, receiver.pack(b""))
    assert sender.lent_bytes == 0


def test_the_memory_of_a_huge_tensor_goes_back_to_the_system():
    memory = create_memory()
    sender, receiver = Channel(memory, is_server=True), Channel(memory, is_server=False)
    frame = sender.pack(b"m", [bytes(96 << 20)])
    assert len(frame) < 100
    assert [len(payload) for _, payload in receiver.unpack(frame)] == [96 << 20]
    read(sender, receiver.pack(b""))
    assert os.fstat(memory).st_blocks * 512 <= 40 << 20
    os.close(memory)


def test_pages_that_have_long_been_unused_go_back_to_the_system(monkeypatch):
    monkeypatch.setattr("headrace_backends.contract.channel._KEPT_S", 0)
    memory = create_memory()
    sender, receiver = Channel(memory, is_server=True), Channel(memory, is_server=False)
    for size in (20 << 20, 100_001, 8 << 20):
        assert read(receiver, sender.pack(b"m", [b"x" * size])) == [(b"m", b"x" * size)]
        read(sender, receiver.pack(b""))
        assert size <= os.fstat(memory).st_blocks * 512 <= size + (4 << 20)
    os.close(memory)


def test_pages_go_back_when_only_small_payloads_follow(monkeypatch):
    monkeypatch.setattr("headrace_backends.contract.channel._KEPT_S", 0)
    memory = create_memory()
    sender, receiver = Channel(memory, is_server=True), Channel(memory, is_server=False)
    for size in (8 << 20, 100):
        assert read(receiver, sender.pack(b"m", [b"x" * size])) == [(b"m", b"x" * size)]
        read(sender, receiver.pack(b"answer"))
    assert os.fstat(memory).st_blocks == 0
    os.close(memory)


def test_bytes_that_are_no_frame_are_refused():
    with pytest.raises(ChannelError):
        read(both_ends()[0], b"a model wrote to the wrong descriptor")
