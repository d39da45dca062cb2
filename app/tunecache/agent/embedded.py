"""Hosts an agent in the job's own process, for `tunecache.enable()` and TUNECACHE_PLUGINS."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from multiprocessing.util import Finalize

from tunecache.agent import threads
from tunecache.agent.agent import Agent
from tunecache.agent.listener import Listener
from tunecache.core.validation import check_labels
from tunecache.plugins import startup
from tunecache.plugins.frameworks import PLUGINS_VARIABLE, PluginSelection
from tunecache.plugins.job_config import JobConfig


def enable(
    url: str | None = None,
    *,
    namespace: str | None = None,
    token: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> None:
    """Share the results of every tuner that has a plugin, in this process and those that it starts.

    Call it before the first compile. Arguments that are None are read from the environment. It raises an
    error only for invalid labels. If the cache cannot be used, it logs a warning.
    """
    given = {"url": url, "namespace": namespace, "labels": labels and check_labels(labels)}
    os.environ[PLUGINS_VARIABLE] = PluginSelection(os.environ).setting
    # Under `tunecache run`, its own copy of the plugins is already on.
    connection = import_module(f"{startup.active_package() or 'tunecache.plugins'}.connection")
    connection.enable({name: value for name, value in given.items() if value is not None}, token)
    startup.watch()


def start(config: JobConfig, token: str | None, log: Callable[[str], None]) -> JobConfig:
    """Start an agent that finishes when the process exits, and return the config that leads to it."""
    # httpx logs every request at INFO, which the user's logging may show.
    logging.getLogger("httpx").addFilter(lambda record: record.threadName != threads.NAME)
    # Only `run` can act on --strict.
    agent = Agent(replace(config, strict=False), token, lambda line: log(line.removeprefix("warning: ")))
    if not config.reachable:
        agent.remote.mark_down()
    if agent.remote.is_up:
        with threads.named_as_agent(), agent.remote.reading("Kernels are tuned without the cache."):
            agent.remote.ping()
    # The first argument is the script's name, or else an option such as -c.
    script = next(iter(sys.argv), "")
    program = sys.executable if script[:1] in ("", "-") else script
    agent.begin_job(program=program, toolchain=config.toolchain, dump=None, shares_xla_results=True)
    listener = Listener(agent)
    agent.start_sharing()
    # Unlike `atexit`, this also runs in the children of `multiprocessing`, and never in a forked child.
    Finalize(None, _finish, (agent, listener), exitpriority=0)
    return replace(agent.config, address=listener.address)


def _finish(agent: Agent, listener: Listener) -> None:
    listener.close()
    with suppress(Exception), threads.named_as_agent():
        summary = agent.finish(retry=False, expects_xla=False)
        agent.report_end(None)
        if summary.status == "outdated":
            agent.messages.warn(
                "entries were invalidated after this process began. Its matching results are not shared."
            )
        if summary.status == "frozen" and summary.tuned:
            agent.messages.warn("a kernel was tuned in spite of --frozen, out of the reach of `run`.")
