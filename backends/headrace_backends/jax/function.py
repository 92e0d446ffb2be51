"""An exported function: its named tensors, and its compiled forms."""

# Much of JAX has no types.
# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import export, tree_util

from .. import arrays
from ..declared import Declared
from ..interface import Array, ModelError, ModelSpec

Shapes = tuple[tuple[int, ...], ...]

# Each holds its own copy of the weights, and clients choose the shapes.
_KEPT_SHAPES = 64


class Function:
    def __init__(self, spec: ModelSpec) -> None:
        # The export fixes the types. Without this, JAX would narrow those of 64 bits.
        jax.config.update("jax_enable_x64", True)
        self._exported = exported = _read(spec.file)
        _start_runtime(spec, exported)
        positional, named = exported.in_tree.unflatten(range(len(exported.in_avals)))
        # Keyword arguments follow the others among the leaves.
        paths = [*_paths(positional), *_paths(named)]
        self.inputs = _declared("INPUT", paths, exported.in_avals)
        results = exported.out_tree.unflatten(range(len(exported.out_avals)))
        self.outputs = _declared("OUTPUT", _paths(results), exported.out_avals)
        self.compiled = functools.lru_cache(_KEPT_SHAPES)(self._compile)

    def __call__(self, inputs: dict[str, Array]) -> dict[str, Any]:
        leaves = [
            # Only BF16 changes here: it arrives as its bits.
            inputs[each.name].view(aval.dtype)
            for each, aval in zip(self.inputs, self._exported.in_avals)
        ]
        results = self.compiled(tuple(leaf.shape for leaf in leaves))(*leaves)
        return {each.name: result for each, result in zip(self.outputs, results)}

    def _compile(self, shapes: Shapes) -> Any:
        exported = self._exported

        def flat(*leaves: Any) -> list[Any]:
            positional, named = exported.in_tree.unflatten(leaves)
            return tree_util.tree_leaves(exported.call(*positional, **named))

        kinds = [jax.ShapeDtypeStruct(s, aval.dtype) for s, aval in zip(shapes, exported.in_avals)]
        try:
            return jax.jit(flat).lower(*kinds).compile()
        except ValueError as error:
            given = ", ".join(f"{each.name} {list(s)}" for each, s in zip(self.inputs, shapes))
            cause = str(error).partition("\n")[0]
            raise ModelError(f"the function does not take {given}: {cause}", "invalid") from None
        finally:
            # They would keep thousands.
            jax.clear_caches()


def _read(file: str) -> Any:
    try:
        exported = export.deserialize(bytearray(Path(file).read_bytes()))
    except ImportError:  # of flatbuffers, which JAX needs for this but does not install
        raise ModelError("flatbuffers is not installed: pip install flatbuffers") from None
    except Exception as error:
        raise ModelError(
            f"JAX cannot load {file}, which must hold what jax.export's serialize() gives: "
            f"{type(error).__name__}: {error}"
        ) from None
    if exported.nr_devices > 1:
        raise ModelError(f"{file} is sharded over {exported.nr_devices} devices: export it for one")
    return exported


def _start_runtime(spec: ModelSpec, exported: Any) -> None:
    wants_gpu = spec.kind == "GPU" or (spec.kind == "MODEL" and "cuda" in exported.platforms)
    platform = "cuda" if wants_gpu else "cpu"
    if platform not in exported.platforms:
        raise ModelError(
            f"{spec.file} was exported for {', '.join(exported.platforms)}, but this instance runs "
            f"on {platform}: export it with platforms=['cpu', 'cuda'], or change instance_group"
        )
    # The size of XLA's pool of threads.
    os.environ["PJRT_NPROC"] = str(spec.threads)
    # Or it takes most of a GPU's memory, and leaves none for other instances.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # With a platform named, it looks for no TPU, and never falls back to the CPU in silence.
    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_cuda_visible_devices", str(spec.gpu))
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        jax.devices(platform)
    except (RuntimeError, AssertionError):
        raise ModelError(
            f"this JAX cannot run on {platform}: pip install 'jax[cuda13]', or use KIND_CPU"
        ) from None


def _paths(tree: Any) -> list[Any]:
    return [path for path, _ in tree_util.tree_leaves_with_path(tree)]


def _declared(prefix: str, paths: list[Any], avals: Any) -> list[Declared]:
    """A leaf is named by its path from the first key on, or else by its place among all."""
    names = []
    for place, path in enumerate(paths):
        while path and isinstance(path[0], tree_util.SequenceKey):
            path = path[1:]
        names.append(tree_util.keystr(path, simple=True, separator=".") or f"{prefix}__{place}")
    found = []
    for place, (name, aval) in enumerate(zip(names, avals)):
        try:
            datatype = arrays.datatype_of(np.empty(0, aval.dtype))
        except (ModelError, TypeError):
            raise ModelError(
                f"{name!r} is of type {aval.dtype}, which the protocol cannot carry"
            ) from None
        shape = [size if isinstance(size, int) else -1 for size in aval.shape]
        found.append(
            Declared(f"{name}__{place}" if names.count(name) > 1 else name, datatype, shape)
        )
    return found
