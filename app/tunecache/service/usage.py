"""XLA reads a local directory, so only the job itself can say what hit and what missed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from tunecache.store import usage
from tunecache.store.database import Database

_KEPT_FOR = timedelta(days=35)


@dataclass(frozen=True, slots=True)
class Report:
    id: str
    warm: bool
    hits_known: bool
    counts: Sequence[Mapping[str, object]]
    reporter: str
    labels: Mapping[str, str]


async def record(database: Database, name: str, report: Report) -> None:
    """A report counts once, however often it is sent."""
    now = datetime.now(UTC)
    async with database.writing() as connection:
        await usage.insert_once(connection, {"namespace": name, **asdict(report), "created_at": now})
        await usage.forget(connection, now - _KEPT_FOR)
