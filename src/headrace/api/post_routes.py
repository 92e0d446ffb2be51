"""The table of plain POST routes, by path. Those of v2 have their own."""

from headrace.api.openai import generation_routes
from headrace.api.route import Route

POST_ROUTES: dict[str, Route] = {
    "/v1/chat/completions": generation_routes.CHAT_COMPLETIONS,
    "/v1/completions": generation_routes.COMPLETIONS,
}
