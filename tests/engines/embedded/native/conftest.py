import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from headrace_engines.embedded.native import library, targets
from tests.requirements import require

RUNNABLE = library.runnable_targets(library.this_cpu_flags())
EMULATED = [t for t in (targets.AVX512_BF16, targets.AVX512, targets.NEON) if t not in RUNNABLE]


@pytest.fixture(
    scope="session",
    params=[
        *(pytest.param(target, id=target.name) for target in RUNNABLE),
        *(pytest.param(t, id=f"emulated-{t.name}", marks=pytest.mark.slow) for t in EMULATED),
    ],
)
def kernels(request, tmp_path_factory):
    """Each installed library that this CPU runs, and the others on emulated intrinsics."""
    target = request.param
    if target in RUNNABLE:
        return library.Kernels(Path(library.__file__).with_name(target.file_name), target.label, 3)
    require(Path("/usr/include/simde").exists(), "SIMDe's headers (libsimde-dev)")
    header = Path(__file__).with_name("emulated_intrinsics.h")
    flags = (f'-DINTRINSICS_HEADER="{header}"', "-O1", "-Wno-psabi")
    # A build takes most of a minute, so a run's modules and processes share it.
    base = tmp_path_factory.getbasetemp()
    file = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / target.file_name
    if not file.exists():
        built = tmp_path_factory.mktemp("kernels") / target.file_name
        command = dataclasses.replace(target, machine_flags=flags).compile_command(["cc"], built)
        subprocess.run(command, check=True)
        built.rename(file)
    return library.Kernels(file, target.label, 3)
