"""Answers the retry of a replacement with the outcome of its first attempt.

A replacement starts a new epoch. Carried out again, it would fail its own `if_epoch`, or overwrite whatever
has happened to its keys since.
"""

import base64
import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Outcome, Result, result_fields
from tunecache.core.errors import PreconditionError
from tunecache.service.entries.transaction import Write, WriteReceipt, run_off_loop_if_large
from tunecache.store.queries import namespaces, write_receipts

_KEPT_FOR = timedelta(days=1)  # This is the longest timeout that a client can have.


async def store_once(
    connection: AsyncConnection,
    namespace_name: str,
    write: Write,
    store: Callable[[], Awaitable[WriteReceipt]],
) -> WriteReceipt:
    """Call `store` and keep its receipt, unless the write's idempotency key already has one."""
    if write.idempotency_key is None:
        return await store()
    size = len(write.submissions)
    request_hash = await run_off_loop_if_large(size, partial(_request_hash, write))
    # The namespace's lock makes a retry wait for an attempt that is still under way.
    namespace = await namespaces.find(connection, namespace_name, lock=True)
    if namespace is None and write.if_epoch is None:
        namespace = await namespaces.create_and_lock(connection, namespace_name)
    if namespace and (first := await write_receipts.find(connection, namespace.id, write.idempotency_key)):
        if first.request_hash != request_hash:
            raise PreconditionError("this idempotency_key has already been used. Choose a new one.")
        outcomes = await run_off_loop_if_large(size, partial(_unpack, first.outcomes))
        as_it_was = replace(namespace, version=first.version, epoch=first.epoch)
        return WriteReceipt(as_it_was, outcomes, is_repeat=True)
    receipt = await store()
    stored = write_receipts.StoredReceipt(
        namespace_id=receipt.namespace.id,
        idempotency_key=write.idempotency_key,
        request_hash=request_hash,
        version=receipt.namespace.version,
        epoch=receipt.namespace.epoch,
        outcomes=await run_off_loop_if_large(size, partial(_pack, receipt.outcomes)),
        expires_at=datetime.now(UTC) + _KEPT_FOR,
    )
    await write_receipts.add(connection, stored)
    return receipt


def _request_hash(write: Write) -> str:
    request_hash = hashlib.sha256(repr((write.writer, write.if_epoch, write.since_epoch)).encode())
    for submission in write.submissions:
        request_hash.update(repr((submission.key, submission.result.value)).encode())
    return request_hash.hexdigest()


def _pack(outcomes: Sequence[Outcome]) -> bytes:
    rows = [
        (outcome.digest, outcome.status, result_fields(outcome.winner.value) if outcome.winner else {})
        for outcome in outcomes
    ]
    return json.dumps(rows).encode()


def _unpack(packed: bytes) -> list[Outcome]:
    outcomes = []
    for digest, status, fields in json.loads(packed):
        binary = base64.b64decode(fields["result_base64"]) if "result_base64" in fields else None
        outcomes.append(Outcome(digest, status, Result(fields.get("result"), binary) if fields else None))
    return outcomes
