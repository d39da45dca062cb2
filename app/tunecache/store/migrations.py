"""Applies the schema migrations."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from tunecache.core.errors import PreconditionError
from tunecache.store.database import Database

_PACKAGE = Path(__file__).parents[1]
# A wheel has the migrations inside the package. A checkout has them in its root directory.
_SCRIPTS = (
    _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1] / "migrations"
)
_ADVISORY_LOCK = int.from_bytes(b"tunecach")
# Hosting services set short timeouts, but a migration, and the wait for another replica's, may take minutes.
_NO_TIMEOUTS = (
    "SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN "
    "('lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')"
)


async def migrate(database: Database, *, must_hold_data: bool) -> None:
    """Apply all pending migrations in one transaction.

    If several processes start at once, one migrates while the others wait.
    """
    async with database.transaction(seconds=None) as connection:
        if not database.embedded:
            await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            await connection.exec_driver_sql(_NO_TIMEOUTS)
            await connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            # A migration that queued for a table's lock would stall every request behind it.
            await connection.exec_driver_sql("SET LOCAL lock_timeout = '5s'")
        await connection.run_sync(_upgrade, must_hold_data)


def _upgrade(connection: Connection, must_hold_data: bool) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is None and must_hold_data:
        raise ValueError("it is empty, so no backup was restored into it")
    if current is not None and current not in known:
        raise PreconditionError(
            f"the database is at migration {current}, which this release does not know. "
            "Upgrade tunecache, or give it a database of its own."
        )
    command.upgrade(config, "head")
