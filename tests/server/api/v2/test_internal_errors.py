"""A fault of the server's own is told to the log, and to the client only by the request's id."""

import asyncio
import re
from unittest.mock import Mock

import hpack
import pytest

from headrace.core import http2
from tests.server.api.test_letting_go import connected, grpc_request, http_request, next_frame


async def told_over(wire):
    async with connected(wire) as (model, reader, writer):
        model.submit = Mock(side_effect=RuntimeError("a private detail"))
        if wire == "http":
            writer.write(http_request())
            assert (await reader.readline()).startswith(b"HTTP/1.1 500 ")
            return (await reader.readuntil(b"}")).decode()
        writer.write(grpc_request("ModelInfer"))
        block = await next_frame(reader, http2.HEADERS, http2.END_STREAM)
        trailers = dict(hpack.Decoder().decode(block))
        assert trailers["grpc-status"] == "13"
        return trailers["grpc-message"]


@pytest.mark.parametrize("wire", ["http", "grpc"])
def test_the_client_is_given_the_id_under_which_the_log_has_the_cause(wire, caplog):
    told = asyncio.run(told_over(wire))
    assert "a private detail" not in told
    assert "a private detail" in caplog.text
    assert re.search(r"under request id ([\w-]+)\.", told)[1] in caplog.text
