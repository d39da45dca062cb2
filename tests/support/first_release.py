"""Stands in for the first release: the data that only it accepted, and the requests that it refuses."""

import json
import re
import sqlite3
from contextlib import closing, contextmanager

from tests.support.proxy import Page, faulty_proxy
from tests.support.server import Server

_NEWER_PARAMETER = re.compile(r"[?&](removals|count_other_kinds|full|since_epoch)=")
_NEWER_FIELD = re.compile(
    rb'"(since_epoch|record_if_empty|created_at|namespace_version|tuning_seconds|timed_hits|saved_seconds|tuned)":'
)


def _problem(status, detail):
    document = {"type": "about:blank", "title": "Refused", "status": status, "detail": detail}
    return Page(
        status, json.dumps(document), {"Content-Type": "application/problem+json", "X-Request-Id": "1"}
    )


def first_release_api(server):
    """Put a proxy in front of `server` that refuses newer fields and routes as the first release does."""

    def for_path(path):
        if newer := _NEWER_PARAMETER.search(path):
            return _problem(422, f"query.{newer[1]}: there is no such field.")
        return _problem(404, "Not Found") if path.partition("?")[0].endswith(("/undo", "/jobs")) else None

    def for_body(body):
        newer = _NEWER_FIELD.search(body)
        return newer and _problem(422, f"{newer[1].decode()}: there is no such field.")

    return faulty_proxy(server, for_path, fault_for_body=for_body)


@contextmanager
def namespace_with_unchecked_result(folder, entry, result):
    """Store `entry`, then put `result` in its row while no server is running."""
    database = folder / "first-release.db"
    with Server(database_url=f"sqlite:///{database}") as server:
        server.namespace("old").write(entry)
    with closing(sqlite3.connect(database)) as connection, connection:
        assert connection.execute("UPDATE entries SET result_text = ?", [result]).rowcount == 1
    with Server(database_url=f"sqlite:///{database}") as server:
        yield server.namespace("old")
