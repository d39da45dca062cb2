"""`python planted.py BUG serve …` is `tunecache serve …` with a bug that the checker must catch."""

import os
import sys
from dataclasses import replace as with_changes
from types import SimpleNamespace

from sqlalchemy import bindparam, select, true

from tunecache.cli.main import main
from tunecache.service.artifacts import acceptance
from tunecache.service.coherence import Coherence
from tunecache.service.entries import later_invalidations
from tunecache.service.entries.invalidation import InvalidationService
from tunecache.service.entries.resolution import WriteResolver
from tunecache.service.entries.undo import _Restoration
from tunecache.service.sync import changes as change_service
from tunecache.service.sync.shared_pages import SharedPages
from tunecache.store import tables
from tunecache.store.queries import artifact_writes, artifacts, changes, entries, history


def bump_does_not_wait():
    """A bump returns without waiting for other replicas. Invalidations and replacements still wait."""
    # The bug shows only while a replica that missed the bump still trusts its lease. On a busy machine, a
    # short lease can end before the next lookup arrives, so this is the longest that the server allows.
    os.environ["TUNECACHE_LEASE_SECONDS"] = "60"
    bump = InvalidationService.bump

    def bump_without_waiting(self, *arguments, **options):
        coherence_without_waiting = SimpleNamespace(invalidating_transaction=self._database.transaction)
        return bump(InvalidationService(self._database, coherence_without_waiting), *arguments, **options)

    InvalidationService.bump = bump_without_waiting


def lease_never_expires():
    Coherence.cached_namespace = lambda self, namespace_name: self._namespaces.get(namespace_name)


def last_writer_wins():
    """Each write reports that it stored its result, so only the history can show the bug."""
    submit = WriteResolver.submit

    def overwrite(self, entry, *, replace=False):
        status = submit(self, entry, replace=True)
        return status if replace else "stored"

    WriteResolver.submit = overwrite


def _returning(value):
    async def constant(*arguments, **options):
        return value

    return constant


def late_write_is_stored():
    history.filters_after = _returning({})


def late_write_is_always_refused():
    async def all_outdated(connection, namespace, since_epoch, written):
        return [True] * len(written)

    later_invalidations.outdated_writes = all_outdated


def write_from_before_a_bump_is_stored():
    async def none_outdated(connection, namespace, since_epoch, written):
        return [False] * len(written)

    later_invalidations.outdated_writes = none_outdated


def undone_change_still_outdates_writes():
    history.mark_undone = _returning(None)


def removals_are_not_listed():
    changes.removed = _returning([])


def next_variant_is_not_sent():
    changes.variants_of = _returning([])


def any_change_resets_a_follower():
    find_position = change_service._find_position
    change_service._find_position = lambda connection, namespace, request, head: find_position(
        connection, namespace, with_changes(request, removals=False), head
    )


def shared_page_outlives_its_epoch():
    entry = SharedPages.entry
    SharedPages.entry = lambda self, epoch, query, caller: entry(self, "any epoch", query, caller)


def undo_drops_labels():
    store_again = _Restoration._store_again

    def without_labels(self, by_sequence, *, remove):
        plain = {
            sequence: with_changes(entry, provenance=with_changes(entry.provenance, labels={}))
            for sequence, entry in by_sequence.items()
        }
        return store_again(self, plain, remove=remove)

    _Restoration._store_again = without_labels


def undo_drops_newer_winners():
    store_again = _Restoration._store_again

    def without_removed(self, by_sequence, *, remove):
        kept = {sequence: entry for sequence, entry in by_sequence.items() if sequence not in remove}
        return store_again(self, kept, remove=remove)

    _Restoration._store_again = without_removed


def undo_revives_invalidated_entries():
    """Undoing a bump also brings back what had been invalidated before it, if the key is empty."""
    left_in = entries.sequences_left_in

    async def with_invalidated(connection, namespace, span):
        left = await left_in(connection, namespace, span)
        stored = await entries.by_sequence(connection, namespace, list(span))
        taken = {stored[sequence].digest for sequence in left}
        others = {entry.digest: sequence for sequence, entry in stored.items() if entry.digest not in taken}
        return sorted([*left, *others.values()])

    entries.sequences_left_in = with_invalidated


def artifact_forgets_its_choices():
    insert = artifact_writes.insert
    artifact_writes.insert = lambda *arguments, **options: insert(*arguments, **options | {"winners": {}})


def artifact_may_have_a_replaced_choice():
    """An upload needs a winner for each dependency, but not the one that was built into it."""
    acceptance._has_winning_configs = lambda upload, winners: all(
        dependency.digest in winners for dependency in upload.dependencies
    )


def late_artifact_survives_a_writers_invalidation():
    history.invalidated_a_writer = _returning(False)
    history.filters_after = _returning({})


def download_does_not_check():
    by_id = tables.artifacts.c.id == bindparam("artifact_id")
    artifacts._SERVED_BLOB = select(*artifacts._BLOB_COLUMNS).where(by_id)


def any_removal_retires_all_artifacts():
    artifacts.built_on = lambda removed: true()


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
