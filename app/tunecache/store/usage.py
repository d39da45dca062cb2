"""Queries on the reports of how much of the cache a job used."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.batches import delete_some, insert_rows
from tunecache.store.tables import usage_reports


async def insert_once(connection: AsyncConnection, report: Mapping[str, Any]) -> None:
    await insert_rows(connection, usage_reports, [report], skip_existing=True)


async def forget(connection: AsyncConnection, before: datetime) -> None:
    await delete_some(connection, usage_reports, usage_reports.c.created_at < before)
