import json
import math
import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.api.v2 import grpc_messages, proto_pieces, tensors
from headrace.api.v2.classification import classify
from headrace.core.errors import InvalidRequestError
from headrace.core.protos.inference_pb2 import ModelInferRequest
from headrace.core.signature import shape_for
from headrace_backends.contract.datatypes import LAYOUTS, join_strings, split_strings

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=6
)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_integers_are_kept_to_their_limits_and_refused_beyond(bits):
    for datatype, low, high in (
        (f"INT{bits}", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
        (f"UINT{bits}", 0, 2**bits - 1),
    ):
        assert tensors.to_values(tensors.from_values("x", datatype, (2,), [low, high])) == (
            low,
            high,
        )
        for value in (low - 1, high + 1):
            with pytest.raises(InvalidRequestError, match=f"cannot hold {value}, .* index 1"):
                tensors.from_values("x", datatype, (2,), [0, value])


@given(st.floats(width=32, allow_nan=False))
def test_bf16_is_the_nearest_value_or_refused(value):
    try:
        (kept,) = tensors.to_values(tensors.from_values("x", "BF16", (1,), [value]))
    except InvalidRequestError:
        assert 3.39e38 < abs(value) < math.inf
    else:
        assert kept == pytest.approx(value, rel=2**-8, abs=2**-134)


def test_bf16_rounds_a_tie_to_even():
    tensor = tensors.from_values("x", "BF16", (2,), [1 + 2**-8, 1 + 3 * 2**-8])
    assert tensors.to_values(tensor) == (1, 1 + 2**-6)


@given(
    st.sampled_from(list(LAYOUTS)), st.lists(st.integers(-1, 3), max_size=2), st.lists(JSON_VALUES)
)
def test_any_json_becomes_a_whole_tensor_or_a_clear_error(datatype, shape, values):
    try:
        tensor = tensors.from_values("x", datatype, tuple(shape), values)
    except InvalidRequestError as error:
        assert str(error).startswith("Input 'x' ")  # noqa: PT017 (either ending is right)
    else:
        assert len(json.loads(msgspec.json.encode(tensors.to_json(tensor)))) == math.prod(shape)


@given(st.lists(st.binary(max_size=5), min_size=1, max_size=4), st.integers(1, 9))
def test_strings_that_are_cut_or_padded_are_refused(strings, amount):
    data, shape = join_strings(strings), (len(strings),)
    assert tensors.from_bytes("x", "BYTES", shape, data).data == data
    for wrong in (data[:-amount], data + bytes(amount)):
        with pytest.raises(InvalidRequestError, match=f"must have {len(strings)} strings"):
            tensors.from_bytes("x", "BYTES", shape, wrong)


def test_classes_are_ranked_in_each_row_with_nan_last():
    scores = tensors.from_bytes("x", "FP32", (2, 3), struct.pack("<6f", math.nan, 1, 2, 5, 4, 6))
    classes = classify(scores, 2, ["a", "b"], is_batched=True)
    assert classes.shape == (2, 2)
    expected = [b"2.000000:2", b"1.000000:1:b", b"6.000000:2", b"5.000000:0:a"]
    assert split_strings(classes.data) == expected


def test_the_last_open_axis_takes_the_elements():
    assert shape_for("x", 6, (-1, -1, 2)) == (1, 3, 2)
    assert shape_for("x", 0, (-1,)) == (0,)
    with pytest.raises(InvalidRequestError, match=r"shape \[-1, 4\]; got 6"):
        shape_for("x", 6, (-1, 4))


def test_a_long_list_is_packed_whole_and_its_stray_value_is_found():
    rows = [[n, -n] for n in range(70_000)]
    tensor = tensors.from_values("x", "INT32", (70_000, 2), rows)
    assert list(tensors.to_values(tensor)) == [value for row in rows for value in row]
    rows[-1][0] = 0.5
    with pytest.raises(InvalidRequestError, match="index 139998"):
        tensors.from_values("x", "INT32", (70_000, 2), rows)


@pytest.mark.parametrize(
    ("datatype", "values"),
    [
        ("FP32", [0.5] * 29_999 + [math.inf]),
        ("BF16", [1.0, 2.0] * 15_000),
        ("BYTES", ["é"] * 30_000),
    ],
)
def test_a_long_output_is_written_a_slice_at_a_time(monkeypatch, datatype, values):
    tensor, encode, sizes = (
        tensors.from_values("x", datatype, (30_000,), values),
        msgspec.json.encode,
        [],
    )

    def measured(run):
        sizes.append(len(json.loads(text := encode(run))))
        return text

    monkeypatch.setattr(msgspec.json, "encode", measured)
    assert json.loads(encode(tensors.to_json(tensor))) == values
    assert max(sizes) < 10_000


@pytest.mark.parametrize(
    ("datatype", "values"),
    [("FP64", [-0.1]), ("INT64", [-1, 300, 5]), ("BOOL", [True, False]), ("BYTES", [b"ab", b""])],
)
def test_long_typed_contents_are_parsed_a_piece_at_a_time(monkeypatch, datatype, values):
    message, merge, sizes = ModelInferRequest(id="a"), ModelInferRequest.MergeFromString, []
    for name in "ab":
        contents = message.inputs.add(name=name, datatype=datatype).contents
        getattr(contents, grpc_messages.CONTENTS[datatype]).extend(values * 70_000)
    data = message.SerializeToString()

    def measured(self, piece):
        sizes.append(len(piece))
        return merge(self, piece)

    for kind in (message, message.inputs[0], contents):
        monkeypatch.setattr(type(kind), "MergeFromString", measured)
    assert grpc_messages.parse_if_quick(data) is None
    assert grpc_messages.parse_in_pieces(data) == (message, [])
    assert max(sizes) < proto_pieces.PIECE_BYTES + 100
    with pytest.raises(InvalidRequestError, match="not a ModelInferRequest"):
        grpc_messages.parse_in_pieces(data[:-1])
