from tests.support.server import Server
from tunecache.api.routes.examples import BODIES


def test_example_body_of_every_route_is_accepted():
    with Server(admin_token="secret") as server:
        examples = {}
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            operation = methods.get("post", {})
            if content := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                examples[operation["operationId"]] = path.format(ns="default", name="ci"), content["example"]
        assert examples.keys() == BODIES.keys()
        for path, body in map(examples.get, BODIES):
            response = server.http.post(path, json=body)
            assert response.status_code == 200, response.text
