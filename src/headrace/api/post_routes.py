"""The table of plain POST routes, by path. Those of v2 have their own."""

from headrace.api import adapter_routes
from headrace.api.anthropic import routes as anthropic_routes
from headrace.api.openai import completion_routes, encoder_routes, tokenizer_routes
from headrace.api.openai.responses import routes as response_routes
from headrace.api.route import Route

POST_ROUTES: dict[str, Route] = {
    "/v1/chat/completions": completion_routes.CHAT_COMPLETIONS,
    "/v1/completions": completion_routes.COMPLETIONS,
    "/v1/responses": response_routes.CREATE,
    "/v1/responses/input_tokens": response_routes.COUNT_INPUT,
    "/v1/messages": anthropic_routes.MESSAGES,
    "/v1/messages/count_tokens": anthropic_routes.COUNT_TOKENS,
    "/v1/embeddings": encoder_routes.EMBEDDINGS,
    "/v1/rerank": encoder_routes.RERANK,
    "/tokenize": tokenizer_routes.TOKENIZE,
    "/detokenize": tokenizer_routes.DETOKENIZE,
    "/v1/load_lora_adapter": adapter_routes.LOAD_ADAPTER,
    "/v1/unload_lora_adapter": adapter_routes.UNLOAD_ADAPTER,
}
