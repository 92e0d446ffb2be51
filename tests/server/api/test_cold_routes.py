import re

import openai
import pytest

from headrace.api.post_routes import POST_ROUTES


def test_a_model_is_listed_and_found_by_a_name_with_slashes(start_tiny):
    server = start_tiny("--served-model-name=org/tiny é")
    (model,) = server.openai.models.list()
    assert (model.id, model.max_model_len) == ("org/tiny é", 65536)
    assert server.openai.models.retrieve("org/tiny é") == model
    assert server.http.get("/v1/models/org/tiny é").json()["id"] == model.id
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("org")


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("path", ["/health", "/v2/health/live", "/v2/health/ready"])
def test_a_ready_server_is_healthy(server, method, path):
    assert server.http.request(method, path).status_code == 200


def test_the_openapi_document_covers_the_plain_routes_too(server):
    response = server.http.get("/openapi.json")
    document = response.json()
    assert {*POST_ROUTES, "/v1/models", "/v1/responses/{id}"} <= document["paths"].keys()
    assert "post" in document["paths"]["/v2/models/{model}/versions/{version}/infer"]
    referenced = set(re.findall(r"#/components/schemas/(\w+)", response.text))
    assert "ChatCompletionBody" in referenced
    assert referenced <= document["components"]["schemas"].keys()


def test_every_documented_route_that_reads_a_body_says_what_it_holds(server):
    document = server.http.get("/openapi.json").json()
    for path, operations in document["paths"].items():
        url = re.sub(r"\{\w+\}", "none", path)
        for method in operations.keys() & {"post", "put", "patch"}:
            if (body := operations[method].get("requestBody")) is not None:
                assert body["content"]["application/json"]["schema"].keys() & {"$ref", "properties"}
            else:
                assert "valid JSON" not in server.http.request(method, url, content="{").text, path
