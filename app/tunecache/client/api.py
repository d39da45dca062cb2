"""The typed client of the server's HTTP API. No other module names a route.

Methods are named after the routes' operation ids. A failed request is retried, so each must be safe to
repeat. Where a repeat gets a different response than the first attempt would have, the caller compares
`retries` before and after the call.

Each method names a field to `expect`. A response that lacks it is taken to come from some other service.
"""

# mypy: warn-return-any=False

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import httpx

from tunecache.client import responses
from tunecache.client.connection import CALL_SECONDS, Connection, Stream, setting
from tunecache.core.defaults import DEFAULT_NAMESPACE
from tunecache.core.limits import Limits
from tunecache.core.validation import check_name

if TYPE_CHECKING:  # Loading these types would slow the start of every `tunecache run`.
    from tunecache.client import schemas

# If the connection closes on a request smaller than this, its size is not the likely cause.
LARGE_BODY_BYTES = 32 * 1024

_EXPORT_REPORT_HEADER = "tunecache-export"

# The fields of a JSON body, or the parameters of a query. Parameters that are None are not sent.
Fields = Mapping[str, Any]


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

    def readiness(self, *, slow: bool = False) -> schemas.Readiness:
        return self._get("/readyz", slow=slow, expect="redis")

    def get_limits(self) -> schemas.LimitsOut:
        return self._get("/v1/limits", expect="max_keys")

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

    def lookup(self, body: Fields | Batch) -> schemas.LookupOut:
        return self._post(self._path("lookup"), body, expect="namespace_exists")

    def write_entries(self, body: Batch, idempotency_key: str | None = None) -> schemas.WriteOut:
        """A replacement needs an `idempotency_key`, and is slow because it waits for every replica."""
        query = {"idempotency_key": idempotency_key}
        slow = idempotency_key is not None
        return self._post(self._path("entries"), body, query=query, slow=slow, expect="stamped")

    def release(self, digests: Sequence[str], claim_id: str) -> schemas.ReleaseOut:
        body = {"digests": digests, "claim_id": claim_id}
        return self._post(self._path("release"), body, expect="released")

    def list_entries(self, query: Fields, *, slow: bool = True) -> schemas.EntriesOut:
        return self._get(self._path("entries"), query, slow=slow, expect="namespace_exists")

    def list_conflicts(self, query: Fields, *, slow: bool = True) -> schemas.ConflictsOut:
        return self._get(self._path("conflicts"), query, slow=slow, expect="namespace_exists")

    def promote(self, digest: str, result_id: str, reason: str | None) -> schemas.EntryOut:
        body = {"digest": digest, "id": result_id, "reason": reason}
        return self._post(self._path("promote"), body, slow=True, expect="digest")

    def dismiss(self, digest: str, result_id: str | None, reason: str | None) -> schemas.DismissOut:
        body = {"digest": digest, "id": result_id, "reason": reason}
        return self._post(self._path("dismiss"), body, expect="dismissed")

    # Namespaces and invalidation

    def get_namespace(self) -> schemas.NamespaceOut:
        return self._get(f"/v1/namespaces/{self.namespace}", expect="epoch")

    def bump(self, *, if_version: int | None, to: int | None, reason: str | None) -> schemas.NamespaceOut:
        body = {"if_version": if_version, "to": to, "reason": reason}
        return self._post(self._path("bump"), body, slow=True, expect="epoch")

    def invalidate(self, body: Fields) -> schemas.InvalidateOut:
        return self._post(self._path("invalidate"), body, slow=True, expect="invalidated")

    def undo(self, body: Fields) -> schemas.UndoOut:
        return self._post(self._path("undo"), body, slow=True, expect="restored")

    # Local copies

    def list_changes(self, query: Fields) -> schemas.ChangesOut:
        return self._get(self._path("changes"), query, expect="namespace_exists")

    def pin_snapshot(self, name: str) -> schemas.SnapshotOut:
        return self._post(self._path("snapshots"), {"name": name}, expect="epoch")

    def export_file(
        self, query: Fields, download: Callable[[httpx.Response, Fields], None]
    ) -> dict[str, Any]:
        """Stream an export to `download`, which also gets the server's report on it. Return that report.

        `download` is called again on each retry, and must then start from the beginning.
        """

        def consume(response: httpx.Response) -> dict[str, Any]:
            if _EXPORT_REPORT_HEADER not in response.headers:
                raise responses.not_tunecache(response, self.url)
            report = dict(json.loads(response.headers[_EXPORT_REPORT_HEADER]))
            download(response, report)
            return report

        return self._connection.request("GET", self._path("export"), consume, query=query, slow=True)

    # Artifacts

    def find_artifacts(self, body: Fields) -> schemas.FoundArtifactsOut:
        return self._post(self._path("artifacts/lookup"), body, expect="code_epoch")

    def download_artifact(self, artifact_id: str, save: Callable[[Iterator[bytes]], bool]) -> bool:
        """Stream a blob to `save`, and return its answer. On each retry, it is called again."""
        path = self._path(f"artifacts/{artifact_id}/blob")
        return self._connection.request("GET", path, lambda response: save(response.iter_bytes()))

    def check_artifact(self, body: Fields) -> schemas.ArtifactCheckOut:
        return self._post(self._path("artifacts/check"), body, slow=True, expect="refusal")

    def upload_artifact(self, body: Stream) -> schemas.ArtifactUploadOut:
        return self._post(self._path("artifacts"), body, slow=True, expect="status")

    def list_artifacts(self, query: Fields) -> schemas.ArtifactsOut:
        return self._get(self._path("artifacts"), query, slow=True, expect="artifacts")

    def get_artifact_totals(self) -> schemas.ArtifactTotalsOut:
        return self._get(self._path("artifacts/totals"), expect="limit_bytes")

    # Explanations and links

    def explain(self, body: Fields | Batch) -> schemas.ExplainOut:
        return self._post(self._path("explain"), body, slow=True, expect="namespace_exists")

    def list_families(self) -> schemas.FamiliesOut:
        return self._get(self._path("families"), slow=True, expect="namespace_exists")

    def add_links(self, body: Batch) -> schemas.LinkedOut:
        return self._post(self._path("links"), body, slow=True, expect="links")

    def get_links(self, digest: str) -> schemas.LinksOut:
        return self._get(self._path(f"entries/{digest}/links"), expect="classic_hlo")

    # Statistics

    def get_statistics(self, query: Fields | None = None) -> schemas.StatisticsOut:
        return self._get(self._path("stats"), query, expect="namespace_exists")

    def list_misses(self, query: Fields) -> schemas.MissesOut:
        return self._get(self._path("misses"), query, slow=True, expect="namespace_exists")

    # Jobs

    def report_job(self, body: Fields) -> schemas.JobReportOut:
        return self._post(self._path("jobs"), body, expect="report_within_seconds")

    def list_jobs(self, query: Fields) -> schemas.JobsOut:
        return self._get(self._path("jobs"), query, expect="jobs")

    def get_job(self, job_id: str) -> schemas.JobRecordOut:
        return self._get(self._path(f"jobs/{job_id}"), expect="kernels")

    def compare_jobs(self, job_id: str, other_id: str) -> schemas.ComparisonOut:
        return self._get(self._path(f"jobs/{job_id}/comparison/{other_id}"), expect="only_in_first")

    # Administration

    def list_audit_events(self, query: Fields, *, slow: bool = True) -> schemas.AuditOut:
        return self._get("/v1/audit", query, slow=slow, expect="events")

    def create_token(self, body: Fields, idempotency_key: str) -> schemas.NewTokenOut:
        return self._post("/v1/tokens", body, query={"idempotency_key": idempotency_key}, expect="token")

    def list_tokens(self) -> schemas.TokensOut:
        return self._get("/v1/tokens", expect="tokens")

    def revoke_token(self, name: str, reason: str | None) -> schemas.TokenOut:
        return self._post(f"/v1/tokens/{name}/revoke", {"reason": reason}, slow=True, expect="revoked_at")

    def _path(self, route: str) -> str:
        return f"/v1/namespaces/{self.namespace}/{route}"

    def _get(self, path: str, query: Fields | None = None, *, slow: bool = False, expect: str) -> Any:
        parse = partial(responses.parse_json, url=self.url, expected_field=expect)
        return self._connection.request("GET", path, parse, query=query, slow=slow)

    def _post(
        self,
        path: str,
        body: Fields | Batch | Stream,
        *,
        query: Fields | None = None,
        slow: bool = False,
        expect: str,
    ) -> Any:
        # The parts of a split request would have new idempotency keys, so such a request gets every retry.
        has_key = bool(query and query.get("idempotency_key"))
        return self._connection.request(
            "POST",
            path,
            partial(responses.parse_json, url=self.url, expected_field=expect),
            query=query,
            body=_encoded(body),
            slow=slow,
            splittable=isinstance(body, Batch) and body.is_worth_splitting and not has_key,
        )


def _encoded(body: Fields | Batch | Stream) -> bytes | Stream:
    if isinstance(body, Stream):
        return body
    return body.body if isinstance(body, Batch) else json.dumps(body).encode()
