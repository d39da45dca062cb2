"""What stays the same for the whole of a job, and how its start is placed among the namespace's epochs."""

import os
import socket
import time
from dataclasses import dataclass, replace

from tunecache.agent import environment, uptime
from tunecache.agent.command import Command
from tunecache.agent.local.outbox import Origin
from tunecache.agent.remote import Remote
from tunecache.agent.xla.flags import UserFlags
from tunecache.client.connection import setting
from tunecache.core.defaults import DEFAULT_NAMESPACE
from tunecache.core.validation import check_name
from tunecache.plugins.protocol.job_config import JobConfig

_CLOCK_MARGIN_SECONDS = 5  # The clocks of the server's replicas may differ by this much.
_NO_EPOCH = "unknown"  # The server does not know this epoch, so it finds every result outdated.


def with_settings(config: JobConfig) -> JobConfig:
    """Fill in what the environment says: the settings that no option gave, and the detected labels."""
    return replace(
        config,
        url=setting("URL", config.url, "") or None,
        namespace=check_name("namespace", setting("NAMESPACE", config.namespace, DEFAULT_NAMESPACE)),
        labels=environment.labels(config.labels, os.environ, socket.gethostname()),
        no_artifacts=config.no_artifacts or setting("NO_ARTIFACTS", None, "0").strip() != "0",
    )


def is_multi_process(config: JobConfig) -> bool:
    return environment.is_multi_process(os.environ) or config.snapshot is not None


@dataclass(frozen=True, slots=True)
class Job:
    """One job, once its agent has tried to contact the server."""

    config: JobConfig
    command: Command
    origin: Origin
    multi_process: bool
    # This is false if the user's flags make XLA's search weaker, or its cache read-only.
    shares_xla_results: bool
    wider_search: str | None  # This is a flag that makes XLA try more configs than by default.

    @classmethod
    def begin(cls, config: JobConfig, command: Command, flags: UserFlags, remote: Remote) -> "Job":
        """Fix the job's epoch: the current one if the server has answered, or else the last one seen."""
        if config.started_at is None:
            boot_id, seconds_since_boot = uptime.now()
            config = replace(config, started_at=time.time(), boot_id=boot_id, uptime=seconds_since_boot)
            config = replace(config, epoch=remote.epoch, reachable=remote.is_up)
        origin = Origin(
            server=remote.server,
            token=remote.token,
            epoch=config.epoch,
            epoch_confirmed=config.reachable,
            started_at=config.started_at or 0.0,
            boot_id=config.boot_id,
            uptime=config.uptime,
            toolchain=config.toolchain or command.toolchain_tag,
            labels=dict(config.labels),
        )
        shares_xla_results = flags.sharing_obstacle is None
        return cls(config, command, origin, is_multi_process(config), shares_xla_results, flags.wider_search)


class StartEpochs:
    """Finds the `since_epoch` of a job's results: the epoch in which the job began, or an earlier one."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        # This is an epoch with the monotonic time by which it had begun, or None if it is the first epoch.
        self._known: tuple[str, float | None] | None = None

    def of(self, origin: Origin) -> str:
        """If a job could not ask the server, this is a later epoch that had begun before the job did.

        Failing that, it is the last epoch that the machine had seen.
        """
        if origin.epoch and (origin.epoch_confirmed or origin.epoch == self._remote.epoch):
            return origin.epoch
        if self._known is None:
            page = self._remote.api.list_changes({"limit": 1})
            if page["epoch"] is None:
                return _NO_EPOCH
            # The clock is read after the response, so that a slow one can only make the epoch seem younger.
            age = page["epoch_age_seconds"]
            self._known = page["epoch"], None if age is None else time.monotonic() - age
        epoch, began_at = self._known
        job_age = uptime.max_seconds_since(origin.boot_id, origin.uptime, origin.started_at)
        if began_at is None or (
            job_age is not None and time.monotonic() - began_at > job_age + _CLOCK_MARGIN_SECONDS
        ):
            return epoch
        return origin.epoch or _NO_EPOCH
