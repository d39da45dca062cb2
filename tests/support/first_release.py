"""Stands in for the data that only the first release accepted."""

import sqlite3
from contextlib import closing, contextmanager

from tests.support.server import Server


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
