"""The tensors and parameters by which a model answers /v1/embeddings and /v1/rerank."""

TEXT = "text"
TEXT_PAIR = "text_pair"
TOKEN_IDS = "input_ids"
PADDING_ID = -1
"""Fills a row of TOKEN_IDS that is shorter than the longest."""

EMBEDDING = "embedding"
SCORES = "scores"

TRUNCATE = "truncate_prompt_tokens"
"""A request's parameter: the most tokens to keep of each input, or one of the two below."""

TO_THE_LIMIT = -1
NEVER = 0
TRUNCATION_SIDE = "truncation_side"
PROMPT_TOKENS = "prompt_tokens"
"""A response's parameter."""
