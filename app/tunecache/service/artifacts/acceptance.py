"""Decides whether an artifact may be stored."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import facets
from tunecache.core.artifacts import Upload, UploadStatus
from tunecache.core.namespaces import Namespace
from tunecache.kinds import registry
from tunecache.service.entries.transaction import run_off_loop_if_large
from tunecache.store.queries import history, writes
from tunecache.store.queries.writes import Winner


class Accepted(NamedTuple):
    """The decision that an artifact may be stored. It holds until the epoch ends."""

    epoch: str
    winners: Mapping[str, int]  # This maps each dependency's digest to the sequence number of its entry.


async def decide(
    connection: AsyncConnection, namespace: Namespace, upload: Upload
) -> Accepted | UploadStatus:
    if upload.since_epoch != namespace.epoch and await _is_outdated(connection, namespace, upload):
        return "outdated"
    digests = list(dict.fromkeys(dependency.digest for dependency in upload.dependencies))
    winners = await writes.find_winners(connection, namespace, digests)
    if not await run_off_loop_if_large(len(digests), partial(_has_winning_configs, upload, winners)):
        return "other_choices"
    return Accepted(namespace.epoch, {digest: winners[digest].sequence for digest in digests})


def _has_winning_configs(upload: Upload, winners: Mapping[str, Winner]) -> bool:
    configs = {digest: registry.config_id(winner.kind, winner.result) for digest, winner in winners.items()}
    return all(configs.get(dependency.digest) == dependency.config for dependency in upload.dependencies)


async def _is_outdated(connection: AsyncConnection, namespace: Namespace, upload: Upload) -> bool:
    """Return whether a change since the job began would have retired the artifact.

    Conditions on time are ignored, as they are for results. A change that retired all artifacts counts even
    if it has been undone, since the job may have loaded one of them, and bundled it in this one.
    """
    start = await history.start_of_epoch(connection, namespace, upload.since_epoch)
    if start is None or await history.invalidated_a_writer(connection, namespace, after=start):
        return True
    by_facet = await history.filters_after(connection, namespace, start, facets.of_artifact(upload))
    return any(
        entry_filter.applies_to_artifacts
        and (not entry_filter.devices or upload.device in entry_filter.devices)
        and entry_filter.labels.items() <= upload.labels.items()
        for entry_filters in by_facet.values()
        for entry_filter in entry_filters
    )
