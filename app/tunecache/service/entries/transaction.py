"""Applies a batch of writes in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, EntryFilter, Metadata, Outcome, Provenance, Submission
from tunecache.core.errors import PreconditionError, TunecacheError
from tunecache.core.keys import digest_of, with_default_version
from tunecache.core.namespaces import FIRST_VERSION, Namespace
from tunecache.service import threads
from tunecache.service.entries import later_invalidations
from tunecache.service.entries.invalidation import audit_details
from tunecache.service.entries.resolution import WriteResolver
from tunecache.store.queries import conflicts, entries, history, namespaces, writes

_MAX_INLINE_ENTRIES = 200

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Write:
    """One request to store results."""

    submissions: Sequence[Submission]
    writer: str
    labels: Mapping[str, str]
    toolchain: str | None = None
    if_epoch: str | None = None
    since_epoch: str | None = None
    replace: bool = False
    reason: str | None = None  # The audit log records this with a replacement.
    idempotency_key: str | None = None  # Only a replacement needs one, since other writes are safe to repeat.
    # If this is true, a submission's metadata may name its writer and time. Only an admin is trusted to.
    keeps_provenance: bool = False
    # A namespace that has never been written to is raised to this version, so that it can become a copy.
    namespace_version: int | None = None

    def provenance(self, metadata: Metadata, now: datetime) -> Provenance:
        labels = {**metadata.labels, **self.labels}
        if not self.keeps_provenance:
            return Provenance(self.writer, labels, now, metadata.tuning_seconds)
        return Provenance(
            metadata.writer or self.writer, labels, metadata.created_at or now, metadata.tuning_seconds
        )


@dataclass(frozen=True, slots=True)
class WriteReceipt:
    """The outcome of each submission of a committed write, and the namespace after it."""

    namespace: Namespace
    outcomes: list[Outcome]
    is_repeat: bool = False  # If this is true, an earlier attempt made the write.


def size_of(batch: Sequence[Write]) -> int:
    return sum(len(write.submissions) for write in batch)


async def run_off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    """Run large work in a thread, because it would otherwise block lookups and lease renewal."""
    return work() if size <= _MAX_INLINE_ENTRIES else await threads.run(work)


async def with_stored_keys(connection: AsyncConnection, namespace_name: str, write: Write) -> Write:
    """Swap digests for the keys that are stored, so that an entry replaced by digest keeps its key."""
    digests = [submission.key for submission in write.submissions if isinstance(submission.key, str)]
    if not digests or await namespaces.find(connection, namespace_name, lock=True) is None:
        return write
    _, stored = await entries.find(connection, namespace_name, digests)
    keys = {entry.digest: entry.key for entry in stored}
    submissions = [
        replace(submission, key=key)
        if isinstance(submission.key, str)
        and (key := keys.get(submission.key))
        and key.kind == submission.kind
        else submission
        for submission in write.submissions
    ]
    return replace(write, submissions=submissions)


def raises_version(namespace: Namespace | None, write: Write) -> bool:
    """Return whether a write is the first of a copy, whose original has a higher version."""
    if write.namespace_version is None or write.if_epoch is not None or write.since_epoch is not None:
        return False
    if namespace is None:
        return write.namespace_version > FIRST_VERSION
    return namespace.sequence == 0 and write.namespace_version > namespace.version


async def raise_version_for_copy(connection: AsyncConnection, namespace_name: str, write: Write) -> None:
    if write.namespace_version is None:
        return
    namespace = await namespaces.find(connection, namespace_name, lock=True)
    if raises_version(namespace, write):
        namespace = namespace or await namespaces.create_and_lock(connection, namespace_name)
    # This is checked again, because another replica may have created and written to the namespace first.
    if namespace and raises_version(namespace, write):
        await history.start_epoch(
            connection,
            replace(namespace, version=write.namespace_version),
            "bump",
            actor=write.writer,
            reason="An import took the version of the namespace that it was exported from.",
            now=datetime.now(UTC),
            entries=0,
        )


async def apply(
    connection: AsyncConnection, namespace_name: str, batch: Sequence[Write], quota: int | None
) -> list[WriteReceipt | TunecacheError]:
    """Return a receipt or an error for each write.

    If the batch has only one write, its error is raised instead, which rolls the transaction back.
    """
    namespace = await namespaces.find(connection, namespace_name, lock=True)
    if namespace is None and all(write.if_epoch is not None for write in batch):
        raise PreconditionError(
            f"if_epoch does not match: namespace {namespace_name} does not exist. Nothing was stored."
        )
    namespace = namespace or await namespaces.create_and_lock(connection, namespace_name)
    now = datetime.now(UTC)
    submitted = await run_off_loop_if_large(
        size_of(batch), lambda: [_to_entries(write, namespace.version, now) for write in batch]
    )
    digests = list({entry.digest for write_entries in submitted for entry in write_entries})
    remaining_quota = None
    if quota is not None:
        entry_counts = await entries.totals(connection, [namespace_name])
        remaining_quota = quota - entry_counts.get(namespace_name, 0)
    winners = await writes.find_winners(connection, namespace, digests)
    # A key's removal must come before its new winner among the changes, so its number is set aside.
    reserved = len(winners) if batch[0].replace else 0
    resolver = WriteResolver(winners, namespace.sequence + reserved, remaining_quota)

    results: list[list[Outcome] | TunecacheError] = []
    for write, write_entries in zip(batch, submitted, strict=True):
        outdated = [False] * len(write_entries)
        if write.since_epoch is not None and write.since_epoch != namespace.epoch:
            outdated = await later_invalidations.outdated_writes(
                connection, namespace, write.since_epoch, write_entries
            )
        pulled_in = [
            submission.metadata and submission.metadata.pulled_in for submission in write.submissions
        ]
        if not write.replace and (
            epochs := {epoch for epoch in pulled_in if epoch and epoch != namespace.epoch}
        ):
            # Such an entry was stored here, so it has no winner only because it was removed.
            ended = await history.epochs_before_removals(connection, namespace, epochs)
            outdated = [
                is_outdated or (epoch in ended and entry.digest not in winners)
                for is_outdated, epoch, entry in zip(outdated, pulled_in, write_entries, strict=True)
            ]
        try:
            namespace.require_epoch(write.if_epoch)
            resolve = partial(_resolve, resolver, write, write_entries, outdated, now)
            results.append(await run_off_loop_if_large(len(write_entries), resolve))
        except TunecacheError as error:
            if len(batch) == 1:
                raise
            results.append(error)

    saved = await writes.remove(connection, namespace, list(resolver.replaced.values()), now)
    saved = await save(connection, saved, resolver)
    if resolver.replaced:
        saved = await history.start_epoch(
            connection,
            saved,
            "replace",
            actor=batch[0].writer,
            reason=batch[0].reason,
            now=now,
            entries=len(resolver.replaced),
            entry_filter=history.MATCHES_NOTHING,
            details=audit_details(EntryFilter(digests=list(resolver.replaced))),
        )
    return [
        result if isinstance(result, TunecacheError) else WriteReceipt(saved, result) for result in results
    ]


def _to_entries(write: Write, version: int, now: datetime) -> list[Entry]:
    """Return the entry that each submission would become, with `version` for a key that has none."""
    provenance = Provenance(write.writer, write.labels, now)

    def to_entry(submission: Submission) -> Entry:
        key = with_default_version(submission.key, version)
        # Keyword arguments would slow large writes.
        return Entry(
            digest_of(key),
            submission.kind,
            None if isinstance(key, str) else key,
            submission.result,
            write.provenance(submission.metadata, now) if submission.metadata else provenance,
            key is not submission.key,
        )

    return list(map(to_entry, write.submissions))


def _resolve(
    resolver: WriteResolver, write: Write, submitted: Sequence[Entry], outdated: Sequence[bool], now: datetime
) -> list[Outcome]:
    """Resolve one write, together with the toolchain tags and conflicts that come with its entries."""
    outcomes = resolver.resolve(submitted, outdated, replace=write.replace)
    for submission, entry, is_outdated in zip(write.submissions, submitted, outdated, strict=True):
        if is_outdated:
            continue
        if write.toolchain:
            resolver.toolchain_uses.add((write.toolchain, entry.digest))
        if submission.metadata:
            resolver.toolchain_uses.update((tag, entry.digest) for tag in submission.metadata.toolchains)
            for result, metadata in submission.metadata.conflicts:
                resolver.submit(replace(entry, result=result, provenance=write.provenance(metadata, now)))
    return outcomes


async def save(connection: AsyncConnection, namespace: Namespace, resolver: WriteResolver) -> Namespace:
    """Store what the resolver has decided. The winners that it replaced must have been removed."""
    await writes.insert(connection, namespace, resolver.added)
    # Supplied keys and toolchain tags change what an export contains. They take a sequence number, so that a
    # snapshot can tell whether they came before or after it.
    sequence = resolver.sequence
    if resolver.supplied_keys or resolver.toolchain_uses:
        sequence += 1
    await writes.supply_keys(connection, namespace, resolver.supplied_keys, sequence)
    # A new entry's tag takes the entry's own number. With a later one, `/changes` could send the entry twice.
    added = {entry.digest: number for number, entry in resolver.added.items()}
    tags = {(toolchain, digest): added.get(digest, sequence) for toolchain, digest in resolver.toolchain_uses}
    await writes.record_toolchains(connection, namespace, tags)
    recorded = await conflicts.find(
        connection, namespace, list({winner.sequence for winner, _ in resolver.conflicts})
    )
    new_conflicts = await run_off_loop_if_large(
        len(resolver.conflicts), partial(resolver.new_conflicts, recorded)
    )
    await conflicts.insert(connection, namespace, new_conflicts)
    return await namespaces.advance_sequence(connection, namespace, sequence)
