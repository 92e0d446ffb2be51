import json
import shutil

import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

from headrace.core.errors import OperatorError
from headrace.fleet.guests import mismatch
from headrace.repository.language.identity import FINGERPRINT_FILE, identity_of
from tests.server.cluster.joining import fine_tuned, without_weights


def of(folder):
    return identity_of(folder, folder)


def test_another_sharding_is_the_same_model_and_a_fine_tune_is_not(tiny_checkpoint, tmp_path):
    sharded, names = without_weights(tiny_checkpoint, tmp_path / "sharded"), {}
    tensors = list(load_file(tiny_checkpoint / "model.safetensors").items())
    for number, part in enumerate((dict(tensors[::2]), dict(tensors[1::2]))):
        save_file(part, sharded / f"{number}.safetensors")
        names |= dict.fromkeys(part, f"{number}.safetensors")
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    assert of(sharded) == of(tiny_checkpoint)
    assert "other weights" in mismatch(of(sharded), of(fine_tuned(tiny_checkpoint, tmp_path / "t")))
    (sharded / "1.safetensors").unlink()
    assert of(sharded).weights is None


def test_a_hundred_gigabytes_are_told_apart_by_a_few_megabytes(tiny_checkpoint, tmp_path):
    def bytes_read():
        with open("/proc/thread-self/io") as counts:  # noqa: PTH123
            return int(counts.readline().split()[1])

    folder, size = without_weights(tiny_checkpoint, tmp_path / "large"), 10**8
    tensor = {"dtype": "U8", "shape": [size]}
    header = {f"t{n}": tensor | {"data_offsets": [n * size, (n + 1) * size]} for n in range(1000)}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb", buffering=0) as sparse:
        sparse.write(len(text).to_bytes(8, "little") + text)
        sparse.truncate(8 + len(text) + 1000 * size)
        before = bytes_read()
        first = of(folder)
        assert bytes_read() - before < 50 << 20
        sparse.seek(8 + len(text) + 500 * size - 1)
        sparse.write(b"\1")
    assert of(folder).weights != first.weights
    shutil.rmtree(folder)


def test_a_server_without_weights_goes_by_a_stated_fingerprint_or_the_revision(
    tiny_checkpoint, tmp_path
):
    worker = of(tiny_checkpoint)
    snapshot = without_weights(tiny_checkpoint, tmp_path / "snapshots/abc")
    assert mismatch(of(snapshot), worker) is None
    assert "revision is def, not abc" in mismatch(of(snapshot), replace(worker, revision="def"))
    (snapshot / FINGERPRINT_FILE).write_text(f"{worker.weights}\n")
    assert mismatch(of(snapshot), worker) is None
    assert "other weights" in mismatch(of(snapshot), replace(worker, weights="0"))


def test_a_damaged_checkpoint_is_named(tiny_checkpoint, tmp_path):
    folder = without_weights(tiny_checkpoint, tmp_path / "damaged")
    (folder / "model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(OperatorError, match="is not a safetensors file"):
        of(folder)
