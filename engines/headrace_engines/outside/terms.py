"""Parts of a submit, put so that vLLM and TensorRT-LLM take them as the contract means them."""

from pathlib import Path

from ..contract import engine_pb2 as pb
from ..contract.block_hash import root_hash, root_hash_of
from ..contract.launch import WorkerSpec
from ..contract.refusal import RefusedError


def engine_salt(submit: pb.Submit) -> str | None:
    """Our root hash, so that the engine shares exactly the blocks that have one name here."""
    if submit.cache_salt or submit.media or submit.HasField("adapter"):
        return root_hash_of(submit).hex()
    return None


def root_of(salt: str | None) -> bytes:
    return bytes.fromhex(salt) if salt else root_hash()


def tokenizer_folder(spec: WorkerSpec) -> str | None:
    """None if it has no tokenizer that llguidance could read."""
    folder = spec.tokenizer or spec.checkpoint
    return folder if Path(folder, "tokenizer.json").is_file() else None


def grammar_with_stops(submit: pb.Submit) -> str:
    """Left to themselves, both engines let a grammar end only by the tokenizer's one end token."""
    if not (stops := sorted(set(submit.sampling.stop_token_ids))):
        raise RefusedError(
            "on this engine a grammar needs a stop token to end with, so leave out ignore_eos"
        )
    return f"start: %lark {{ {submit.grammar.lark}\n}} <[{','.join(map(str, stops))}]>"
