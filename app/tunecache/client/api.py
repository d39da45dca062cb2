"""The typed client of the server's HTTP API. No other module names a route.

Methods are named after the routes' operation ids. A failed request is retried, so each must be safe to
repeat. Where a repeat gets a different response than the first attempt would have, the caller compares
`retries` before and after the call.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

import httpx

from tunecache.client import responses, schemas
from tunecache.client.connection import CALL_SECONDS, Connection, setting
from tunecache.core.defaults import DEFAULT_NAMESPACE
from tunecache.core.limits import Limits
from tunecache.core.validation import check_name

# If the connection closes on a request smaller than this, its size is not the likely cause.
LARGE_BODY_BYTES = 32 * 1024

_EXPORT_REPORT_HEADER = "tunecache-export"

# The fields of a JSON body, or the parameters of a query. Parameters that are None are not sent.
Fields = Mapping[str, Any]

_Response = TypeVar("_Response", bound=Mapping[str, object])


@dataclass(frozen=True, slots=True)
class Batch:
    """An encoded request body that holds the items of a longer list from `start` up to `stop`."""

    body: bytes
    start: int
    stop: int

    @property
    def is_worth_splitting(self) -> bool:
        """Whether to split the batch, instead of retrying it, if the connection keeps closing."""
        return self.stop - self.start > 1 and len(self.body) > LARGE_BODY_BYTES


class ApiClient:
    """A client for one namespace of one server, with a method for each route."""

    def __init__(
        self,
        url: str | None,
        *,
        namespace: str | None,
        token: str | None = None,
        timeout: float = CALL_SECONDS,
    ) -> None:
        """Arguments that are None are read from the environment. `Connection` describes `timeout`."""
        self._connection = Connection(url, token=token, timeout=timeout)
        self.url = self._connection.url
        self.namespace = check_name("namespace", setting("NAMESPACE", namespace, DEFAULT_NAMESPACE))
        # A body size that got through after a gateway had refused a larger one.
        self.gateway_body_bytes: int | None = None
        # After an outage, callers that can work without the server skip it until this monotonic time.
        self.skip_until = 0.0
        self._limits: Limits | None = None
        self._role: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A monotonic time means nothing on another machine.
        return {**vars(self), "skip_until": 0.0}

    def close(self) -> None:
        self._connection.close()

    @property
    def retries(self) -> int:
        """The number of times that this client has repeated a request."""
        return self._connection.retries

    # The server

    def readiness(self, *, slow: bool = False) -> schemas.ReadinessJson:
        return self._get(schemas.ReadinessJson, "/readyz", slow=slow)

    def get_limits(self) -> schemas.ServerLimits:
        return self._get(schemas.ServerLimits, "/v1/limits")

    def limits(self) -> Limits:
        """Return the server's limits, which are fetched once and then cached."""
        limits = self._limits  # Read once, since another thread may clear the attribute at any time.
        if limits is None:
            response: Fields = self.get_limits()
            self._role = response["role"]
            limits = Limits(**{limit.name: response[limit.name] for limit in fields(Limits)})
            self._limits = limits
        return limits

    def forget_limits(self) -> None:
        self._limits = None

    def is_read_only(self) -> bool:
        """Return whether the token may only read."""
        self.limits()
        return self._role == "read"

    def is_admin(self) -> bool:
        self.limits()
        return self._role == "admin"

    # Entries

    def lookup(self, body: Fields | Batch) -> schemas.LookupResponse:
        return self._post(schemas.LookupResponse, self._path("lookup"), body)

    def write_entries(self, body: Batch, *, slow: bool = False) -> schemas.WriteResponse:
        return self._post(schemas.WriteResponse, self._path("entries"), body, slow=slow)

    def release(self, digests: Sequence[str], claim_id: str) -> schemas.ReleasedClaims:
        body = {"digests": digests, "claim_id": claim_id}
        return self._post(schemas.ReleasedClaims, self._path("release"), body)

    def list_entries(self, query: Fields, *, slow: bool = True) -> schemas.EntriesPage:
        return self._get(schemas.EntriesPage, self._path("entries"), query, slow=slow)

    def list_conflicts(self, query: Fields, *, slow: bool = True) -> schemas.ConflictsPage:
        return self._get(schemas.ConflictsPage, self._path("conflicts"), query, slow=slow)

    def promote(self, digest: str, result_id: str, reason: str | None) -> schemas.EntryJson:
        body = {"digest": digest, "id": result_id, "reason": reason}
        return self._post(schemas.EntryJson, self._path("promote"), body, slow=True)

    def dismiss(self, digest: str, result_id: str | None, reason: str | None) -> schemas.DismissedConflicts:
        body = {"digest": digest, "id": result_id, "reason": reason}
        return self._post(schemas.DismissedConflicts, self._path("dismiss"), body)

    # Namespaces and invalidation

    def get_namespace(self) -> schemas.NamespaceJson:
        return self._get(schemas.NamespaceJson, f"/v1/namespaces/{self.namespace}")

    def bump(self, *, if_version: int | None, to: int | None, reason: str | None) -> schemas.NamespaceJson:
        body = {"if_version": if_version, "to": to, "reason": reason}
        return self._post(schemas.NamespaceJson, self._path("bump"), body, slow=True)

    def invalidate(self, body: Fields) -> schemas.InvalidationJson:
        return self._post(schemas.InvalidationJson, self._path("invalidate"), body, slow=True)

    def undo(self, body: Fields) -> schemas.UndoJson:
        return self._post(schemas.UndoJson, self._path("undo"), body, slow=True)

    # Local copies

    def list_changes(self, query: Fields) -> schemas.ChangesPage:
        return self._get(schemas.ChangesPage, self._path("changes"), query)

    def pin_snapshot(self, name: str) -> schemas.SnapshotJson:
        return self._post(schemas.SnapshotJson, self._path("snapshots"), {"name": name})

    def export_file(self, query: Fields, download: Callable[[httpx.Response], None]) -> dict[str, Any]:
        """Stream an export to `download`, and return the server's report on it.

        `download` is called again on each retry, and must then start from the beginning.
        """

        def consume(response: httpx.Response) -> dict[str, Any]:
            if _EXPORT_REPORT_HEADER not in response.headers:
                raise responses.not_tunecache(response, self.url)
            download(response)
            return dict(json.loads(response.headers[_EXPORT_REPORT_HEADER]))

        return self._connection.request("GET", self._path("export"), consume, query=query, slow=True)

    # Explanations and links

    def explain(self, body: Fields | Batch) -> schemas.ExplainResponse:
        return self._post(schemas.ExplainResponse, self._path("explain"), body, slow=True)

    def list_families(self) -> schemas.Families:
        return self._get(schemas.Families, self._path("families"), slow=True)

    def add_links(self, body: Batch) -> schemas.AddedLinks:
        return self._post(schemas.AddedLinks, self._path("links"), body, slow=True)

    def get_links(self, digest: str) -> schemas.EntryLinksJson:
        return self._get(schemas.EntryLinksJson, self._path(f"entries/{digest}/links"))

    # Statistics

    def get_statistics(self, query: Fields | None = None) -> schemas.Statistics:
        return self._get(schemas.Statistics, self._path("stats"), query)

    def list_misses(self, query: Fields) -> schemas.MissesPage:
        return self._get(schemas.MissesPage, self._path("misses"), query, slow=True)

    def report_usage(self, body: Fields | Batch) -> schemas.UsageReceipt:
        return self._post(schemas.UsageReceipt, self._path("usage"), body)

    # Jobs

    def report_job(self, body: Fields) -> schemas.JobReceipt:
        return self._post(schemas.JobReceipt, self._path("jobs"), body)

    def list_jobs(self, query: Fields) -> schemas.JobsPage:
        return self._get(schemas.JobsPage, self._path("jobs"), query)

    def get_job(self, job_id: str) -> schemas.JobRecordJson:
        return self._get(schemas.JobRecordJson, self._path(f"jobs/{job_id}"))

    def compare_jobs(self, job_id: str, other_id: str) -> schemas.JobComparison:
        return self._get(schemas.JobComparison, self._path(f"jobs/{job_id}/comparison/{other_id}"))

    # Administration

    def list_audit_events(self, query: Fields, *, slow: bool = True) -> schemas.AuditPageJson:
        return self._get(schemas.AuditPageJson, "/v1/audit", query, slow=slow)

    def create_token(self, body: Fields, idempotency_key: str) -> schemas.NewToken:
        return self._post(schemas.NewToken, "/v1/tokens", body, query={"idempotency_key": idempotency_key})

    def list_tokens(self) -> schemas.TokenList:
        return self._get(schemas.TokenList, "/v1/tokens")

    def revoke_token(self, name: str, reason: str | None) -> schemas.TokenJson:
        return self._post(schemas.TokenJson, f"/v1/tokens/{name}/revoke", {"reason": reason}, slow=True)

    def _path(self, route: str) -> str:
        return f"/v1/namespaces/{self.namespace}/{route}"

    def _get(
        self, schema: type[_Response], path: str, query: Fields | None = None, *, slow: bool = False
    ) -> _Response:
        return self._connection.request("GET", path, self._parser(schema), query=query, slow=slow)

    def _post(
        self,
        schema: type[_Response],
        path: str,
        body: Fields | Batch,
        *,
        query: Fields | None = None,
        slow: bool = False,
    ) -> _Response:
        return self._connection.request(
            "POST",
            path,
            self._parser(schema),
            query=query,
            body=body.body if isinstance(body, Batch) else json.dumps(body).encode(),
            slow=slow,
            splittable=isinstance(body, Batch) and body.is_worth_splitting,
        )

    def _parser(self, schema: type[_Response]) -> Callable[[httpx.Response], _Response]:
        required_fields = vars(schema)["__required_keys__"]
        return lambda response: cast(_Response, responses.parse_json(response, self.url, required_fields))
