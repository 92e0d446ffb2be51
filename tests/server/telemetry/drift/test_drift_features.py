import numpy as np
import pytest

from headrace.core.errors import CancelledRequestError
from headrace.core.generation import GenerateRequest, Usage
from headrace.core.inference import Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace.telemetry.drift.features import readers_of
from headrace.telemetry.drift.sampler import Sampler
from headrace.telemetry.drift.settings import MAX_ELEMENTS, DriftSettings
from headrace_backends.contract.datatypes import ITEM_BYTES, LAYOUTS, join_strings

SUMMARIES = ["mean", "std", "min", "max", "element"]


def readers(*specs, max_features=256, ignored=()):
    return readers_of(Signature(specs, [], 0, decoupled=False), max_features, ignored)


def names(*specs, **options):
    return [each.name for reader in readers(*specs, **options) for each in reader.features()]


def read(datatype, declared, shape, data, seed=0):
    tensor, found = Tensor("X", datatype, shape, data), {}
    for reader in readers(TensorSpec("X", datatype, declared)):
        if excerpt := reader.excerpt(tensor, np.random.default_rng(seed)):
            assert len(excerpt.elements) <= MAX_ELEMENTS
            features = [each.name for each in reader.features()]
            found |= zip(features, reader.values(excerpt), strict=True)
    return found


def test_narrow_tensors_have_columns_and_the_rest_have_summaries():
    found = names(
        TensorSpec("image", "FP32", (-1, 3, 224, 224)),
        TensorSpec("logits", "FP32", (-1, 1000)),
        TensorSpec("tokens", "INT64", (-1, -1)),
        TensorSpec("table", "FP32", (-1, 2)),
        TensorSpec("city", "BYTES", (1,)),
    )
    assert found == [
        *("city", "city.length", "table[0]", "table[1]"),
        *(f"logits.{each}" for each in [*SUMMARIES, "argmax"]),
        *(f"image.{each}" for each in SUMMARIES),
        *(f"tokens.{each}" for each in [*SUMMARIES, "size"]),
    ]


@pytest.mark.parametrize(("limit", "count"), [(8, 4), (30, 28), (50, 45), (256, 79), (373, 373)])
def test_there_are_never_more_features_than_allowed(limit, count):
    specs = [TensorSpec(f"t{width}", "FP32", (width,)) for width in (1, 2, 9, 20, 40, 300, -1)]
    assert len(names(*specs, max_features=limit)) == count


def test_an_ignored_tensor_leaves_its_room_to_others():
    specs = TensorSpec("ids", "INT64", (5,)), TensorSpec("x", "FP32", (8,))
    assert names(*specs, max_features=8, ignored=["ids"]) == [f"x[{n}]" for n in range(8)]


@pytest.mark.parametrize("datatype", ITEM_BYTES)
def test_every_datatype_is_read_as_its_numbers(datatype):
    data = b"\0\0\x80\x3f" if datatype == "BF16" else np.array([0, 1], LAYOUTS[datatype]).tobytes()
    assert read(datatype, (2,), (2,), data) == {"X[0]": 0, "X[1]": 1}


@pytest.mark.parametrize("datatype", ["INT32", "BYTES"])
def test_a_batch_gives_one_whole_row_and_any_row_may_be_it(datatype):
    data, stem = np.arange(6, dtype="<i4").tobytes(), "X"
    if datatype == "BYTES":
        data, stem = join_strings(b"x" * n for n in range(6)), "X.length"
    samples = [read(datatype, (-1, 2), (3, 2), data, seed) for seed in range(30)]
    assert {(each[f"{stem}[0]"], each[f"{stem}[1]"]) for each in samples} == {
        (0, 1),
        (2, 3),
        (4, 5),
    }


def test_an_image_is_summarised_from_all_over_it():
    image = np.repeat(np.float32([0, 3, 6]), 224 * 224)
    found = read("FP32", (3, 224, 224), (3, 224, 224), image.tobytes())
    assert (found["X.min"], found["X.mean"], found["X.max"]) == (0, pytest.approx(3, abs=0.3), 6)


def test_a_nan_in_a_summarised_row_shows_in_its_mean():
    found = read("FP16", (-1, -1), (1, 3), np.float16([1, np.nan, np.inf]).tobytes())
    assert np.isnan(found["X.mean"])
    assert found["X.size"] == 3


def test_strings_are_told_apart_and_only_so_many_are_read():
    def city(name):
        return read("BYTES", (1,), (1,), join_strings([name]))

    assert city(b"Oslo") == city(b"Oslo") != city(b"Rome")
    many = read("BYTES", (-1, -1), (1, 50_000), join_strings([b"ab"] * 50_000))
    assert (many["X.length.mean"], many["X.length.size"]) == (2, 50_000)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_an_empty_tensor_gives_nothing(shape):
    assert read("FP32", (-1, -1), shape, b"") == {}


def test_an_excerpt_outlives_the_buffer_that_it_came_from():
    (reader,), buffer = readers(TensorSpec("X", "FP64", (1,))), bytearray(8)
    excerpt = reader.excerpt(Tensor("X", "FP64", (1,), buffer), np.random.default_rng())
    buffer[:] = b"\x40" * 8
    assert reader.values(excerpt).tolist() == [0]


def test_a_window_waits_for_its_long_answers_and_gives_the_place_of_a_cancelled_one_away():
    settings, request = DriftSettings(window=50), GenerateRequest("Hello")
    sampler = Sampler(Signature([], [], 0, decoupled=False), settings, lambda: None)
    sampler.pace.admits = lambda now: True
    of_an_earlier_window = sampler.watch(request)
    sampler.clear()
    of_an_earlier_window.on_end(None, Usage(1, 0, 7))
    long, cancelled = sampler.watch(request), sampler.watch(request)
    cancelled.on_end(CancelledRequestError("It hung up."), None)
    while short := sampler.watch(request):
        short.on_end(None, Usage(1, 0, 2))
    assert not sampler.is_full
    long.on_end(None, Usage(1, 0, 900))
    lengths = {each.name: values for each, values in sampler.window().items()}["completion_tokens"]
    assert lengths.tolist() == [2] * 49 + [900]
