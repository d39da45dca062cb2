"""Prepares the database for a new release, or after a restore from a backup."""

from sqlalchemy.exc import DBAPIError

from tunecache.core.errors import UnavailableError
from tunecache.service.entries.invalidation import start_new_epochs
from tunecache.service.settings import Settings
from tunecache.store import engines, migrations, outages
from tunecache.store.database import Database


async def migrate(settings: Settings, *, after_restore: bool = False) -> str:
    """Bring the tables up to date, and return a description of the database."""
    description = engines.describe(settings.database_url)
    database = Database(settings.database_url)
    try:
        await migrations.migrate(database, must_hold_data=after_restore)
        if after_restore:
            await start_new_epochs(database)
    except (UnavailableError, ValueError, DBAPIError) as error:
        cause = outages.driver_error(error) if isinstance(error, DBAPIError) else error.__cause__ or error
        reason = str(cause).rstrip(".") or "no response"
        raise UnavailableError(
            f"cannot use the {description}: {reason}. Check TUNECACHE_DATABASE_URL."
        ) from None
    finally:
        await database.close()
    return description
