"""The OpenAPI entry for a body that a route of FastAPI's reads by itself."""

from typing import Any

import msgspec


def takes(shape: type) -> dict[str, Any]:
    """For `openapi_extra`, which cannot add components. So the shape must not hold itself."""
    (schema,), components = msgspec.json.schema_components([shape], ref_template="{name}")

    def inlined(part: Any) -> Any:
        if isinstance(part, list):
            return [*map(inlined, part)]
        if not isinstance(part, dict):
            return part
        own = {key: inlined(value) for key, value in part.items() if key != "$ref"}
        return inlined(components[part["$ref"]]) | own if "$ref" in part else own

    return {"requestBody": {"content": {"application/json": {"schema": inlined(schema)}}}}
