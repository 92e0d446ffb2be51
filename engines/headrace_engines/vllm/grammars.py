"""vLLM's llguidance backend, with two faults mended. This runs in the engine core's process.

vLLM makes the backend for the first grammar, while all new requests wait. And when a matcher gives
up in the middle of an answer, it ends the request as if the grammar were complete.
"""

import logging
from typing import Any

import llguidance
from vllm.v1.structured_output.backend_guidance import GuidanceBackend, GuidanceGrammar

log = logging.getLogger(__name__)


def make_scheduler(*, vllm_config: Any, structured_output_manager: Any, **others: Any) -> Any:
    """Stands as `scheduler_cls`, the one option that is handed the manager of grammars."""
    manager, vocab_size = structured_output_manager, vllm_config.model_config.get_vocab_size()
    try:
        manager.backend = _Backend(vllm_config, manager.tokenizer, vocab_size)
    except ValueError as error:
        log.warning("llguidance cannot read the tokenizer, so grammars will fail: %s", error)
    vllm_config.scheduler_config.scheduler_cls = None
    scheduler = vllm_config.scheduler_config.get_scheduler_cls()
    return scheduler(vllm_config=vllm_config, structured_output_manager=manager, **others)


class _Backend(GuidanceBackend):  # type: ignore[misc]
    def compile_grammar(self, _kind: object, lark: str, **_: object) -> "_Grammar":
        grammar = llguidance.LLMatcher.grammar_from_lark(lark)
        matcher = llguidance.LLMatcher(self.ll_tokenizer, grammar, log_level=0)
        # Much of the lexer is built for the first mask, and here that holds up no step.
        matcher.compute_bitmask()
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return _Grammar(matcher, self.ll_tokenizer, self.vocab_size)


class _Grammar(GuidanceGrammar):  # type: ignore[misc]
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return not self.ll_matcher.is_error() and super().accept_tokens(request_id, tokens)
