"""Checks that the OpenAPI document does not change by accident.

After a deliberate change, rewrite tests/openapi.json with `make schemas`.
"""

import json
import re

from tests.support.processes import ROOT
from tunecache.server.app import routed_app

PINNED = ROOT / "tests/openapi.json"


def test_openapi_document_is_pinned_and_complete(embedded):
    document = embedded.http.get("/openapi.json").json()
    assert document == json.loads(PINNED.read_text())
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(document))) == set(
        document["components"]["schemas"]
    )
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            assert operation["description"]
            assert ("requestBody" in operation) == (method == "post"), path
            assert all(content["schema"] for content in operation["responses"]["200"]["content"].values()), (
                path
            )


if __name__ == "__main__":
    PINNED.write_text(json.dumps(routed_app().openapi(), indent=1) + "\n")
