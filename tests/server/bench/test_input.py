"""Flags and files: what is understood, and how the rest is refused."""

import gzip
import json
import struct

import pytest
import typer

from headrace.bench.connections import Endpoint
from headrace.bench.inputs import make_tensors, read_examples
from headrace.bench.trace import Recorded, arrivals_s, read_trace
from headrace.bench.v2 import Input
from headrace.cli.bench_flags import BenchFlags
from headrace.cli.bench_plan import plan_of
from headrace.core.errors import OperatorError

LINE = '{"timestamp": 3000, "input_length": 600, "output_length": 2, "hash_ids": [1, 2]}'
TRACE = f"{LINE}\r\n\r\n{LINE.replace('3000', '1000')}"
INPUTS = [Input("ids", "INT8", (-1, -1)), Input("note", "BYTES", (1,))]


@pytest.mark.parametrize(
    "data",
    [TRACE.encode("utf-8-sig"), TRACE.encode("utf-16"), gzip.compress(TRACE.encode())],
    ids=["marked", "utf-16", "gzip"],
)
def test_a_trace_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "trace").write_bytes(data)
    trace = read_trace(tmp_path / "trace")
    assert trace == [Recorded(at, 600, 2, (1, 2)) for at in (1000, 3000)]
    assert (arrivals_s(trace), arrivals_s(trace, per_s=4)) == ([0, 2], [0, 0.25])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (f'{LINE}\n\n{{"timestamp": 0}}'.encode(), "line 3: .*input_length"),
        (LINE.replace("1, 2", "1").encode(), "line 1: .*one id for every 512"),
        (b"timestamp,input_length\n", "line 1: JSON is malformed"),
        (gzip.compress(TRACE.encode())[:-9], "cannot read the trace"),
    ],
    ids=["empty", "field", "ids", "csv", "cut"],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, data, cause):
    (tmp_path / "trace").write_bytes(data)
    with pytest.raises(OperatorError, match=cause):
        read_trace(tmp_path / "trace")


def tensors_from(tmp_path, example, **shapes):
    (tmp_path / "data.json").write_text(json.dumps({"data": [example]}))
    [given] = read_examples(tmp_path / "data.json")
    return [(each.shape, each.data) for each in make_tensors(INPUTS, ["note"], shapes, given)]


@pytest.mark.parametrize(
    ("example", "shapes", "tensors"),
    [
        ({}, {}, [((1, 1), b"\1")]),
        ({}, {"ids": (3,)}, [((1, 3), b"\1\1\1")]),
        ({"ids": [4, 5]}, {}, [((1, 2), b"\4\5")]),
        ({"ids": [[4], [5]]}, {}, [((2, 1), b"\4\5")]),
        ({"ids": {"content": [4, 5], "shape": [2, 1]}}, {}, [((2, 1), b"\4\5")]),
        ({"note": ["é"]}, {}, [((1, 1), b"\1"), ((1,), struct.pack("<I", 2) + "é".encode())]),
    ],
)
def test_inputs_are_made_up_unless_given(tmp_path, example, shapes, tensors):
    assert tensors_from(tmp_path, example, **shapes) == tensors


@pytest.mark.parametrize(
    ("example", "shapes", "cause"),
    [
        ({"idz": [1]}, {}, "no input 'idz'; it has ids, note"),
        ({"ids": [300]}, {}, r"'ids' \(INT8\): .*300"),
        ({"ids": [1.5]}, {}, "cannot hold 1.5"),
        ({"ids": [[1], [2, 3]]}, {}, r"'ids' \(INT8\)"),
        ({"ids": [1]}, {"ids": (2, 2)}, "needs 4 values; got 1"),
        ({"ids": 1}, {}, "Expected"),
        ({}, {"ids": (1, 2, 3)}, r"does not fit the model's \[-1, -1\]"),
        ({}, {"ids": (1 << 20, 1 << 20)}, "has over"),
    ],
)
def test_inputs_that_the_model_cannot_take_are_refused(tmp_path, example, shapes, cause):
    with pytest.raises(OperatorError, match=cause):
        tensors_from(tmp_path, example, **shapes)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("localhost:8000/v1/", "http://localhost:8000"),
        ("HTTPS://example.com/openai/v1", "https://example.com:443/openai"),
        ("grpc://[::1]", "grpc://[::1]:8001"),
    ],
)
def test_a_url_may_be_written_as_other_clients_take_it(given, meant):
    assert str(Endpoint.parse(given)) == meant


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"urls": ["ftp://a"]}, "is not http"),
        ({"urls": ["a:b"]}, "is not a URL"),
        ({"urls": ["http://me:secret@a"]}, "^a URL can have no user"),
        ({"api_key": ["a\r\nb"]}, "printable ASCII"),
        ({"urls": ["a", "b", "c"], "model": ["m", "n"]}, "--model once, or once for each of the 3"),
        ({"concurrency": "0"}, "not between 1 and"),
        ({"concurrency": "1.5"}, "whole numbers"),
        ({"rate": "nan"}, "not between"),
        ({"rate": "1", "concurrency": "1"}, "not both"),
        ({"duration_secs": -1}, "not between"),
        ({"target": ["ttft=5"]}, "a name of ttft_ms, itl_ms"),
        ({"target": ["percent=101"]}, "not between"),
        ({"sweep": ["instances=0"]}, "not between"),
        ({"sweep": ["instances=1"], "urls": ["a", "b"]}, "one server"),
        ({"shape": ["3,4"]}, "is not like"),
        ({"body": "[]"}, "not a JSON object"),
        ({"body": '{"stream": false}'}, "only in a stream"),
        ({"turns": 2, "api": "embeddings"}, "needs the chat API"),
    ],
)
def test_flags_that_make_no_sense_are_refused_before_anything_is_sent(flags, cause):
    with pytest.raises((OperatorError, typer.BadParameter), match=cause):
        plan_of(BenchFlags(**flags))
