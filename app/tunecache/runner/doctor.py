"""Checks a build machine's setup, and suggests fixes."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from tunecache.agent import identity, outbox, recovery, slots, xla_flags
from tunecache.client.api import ApiClient
from tunecache.core.defaults import DEFAULT_NAMESPACE, DEFAULT_URL
from tunecache.core.errors import AccessDeniedError, NotFoundError, TunecacheError, excerpt
from tunecache.core.validation import NAME, check_name
from tunecache.kinds import registry
from tunecache.plugins.frameworks import PLUGINS_VARIABLE, PluginSelection
from tunecache.runner import detection

_SERVER_TIMEOUT_SECONDS = 5.0
_PYTHON_START_SECONDS = 30.0
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "fuse.")


class Finding(NamedTuple):
    """The outcome of one check."""

    check: str
    status: Literal["ok", "warning", "error"]
    message: str


def run_checks(url: str | None, namespace: str, command: Sequence[str]) -> Iterator[Finding]:
    installed = detection.detect(command, os.environ, _PYTHON_START_SECONDS)()
    detected = installed.toolchain
    kind = xla_flags.UserFlags({}).kind(detected.jax) if detected else None
    try:
        flags = xla_flags.UserFlags(os.environ)
        flag_findings = [
            Finding(
                "settings",
                "error" if conflict.disables_cache else "warning",
                f"{conflict.message} Remove it.",
            )
            for conflict in flags.conflicts(installed.jax, frozen=False)
        ]
        kind = flags.kind(detected.jax) if detected else None
    except TunecacheError as error:
        flag_findings = [Finding("settings", "error", str(error))]
    yield from _check_server(url, namespace, kind, detected.tag if detected else None)
    yield _check_directory(url or DEFAULT_URL, namespace)
    yield from _check_jax(installed, kind, command)
    yield from _check_plugins(installed)
    yield from flag_findings or [Finding("settings", "ok", "nothing in XLA_FLAGS conflicts with the cache.")]


def _check_jax(installed: detection.Installed, kind: str | None, command: Sequence[str]) -> Iterator[Finding]:
    if installed.failure:
        yield Finding("jax", "error", f"{installed.failure}.")
    elif installed.toolchain:
        yield Finding(
            "jax", "ok", f"the toolchain is {installed.toolchain.tag}, whose entries are of kind {kind}."
        )
    elif command and not shutil.which(command[0]):
        yield Finding("jax", "error", f"there is no command {command[0]}.")
    elif not installed.plugins:
        advice = "Activate its environment, or name its Python: tunecache doctor -- PATH/bin/python."
        yield Finding("jax", "warning", f"no JAX was found. {advice}")


def _check_plugins(installed: detection.Installed) -> Iterator[Finding]:
    selection = PluginSelection(os.environ)
    turned_off = [plugin for plugin in installed.plugins if plugin not in selection.plugins]
    if turned_off:
        message = (
            f"{PLUGINS_VARIABLE} is {excerpt(selection.setting)}, which turns off {', '.join(turned_off)}."
        )
        yield Finding("plugins", "warning", message)
    elif installed.plugins:
        yield Finding(
            "plugins", "ok", f"`tunecache run` can share the results of {', '.join(installed.plugins)}."
        )


def _check_server(url: str | None, namespace: str, kind: str | None, tag: str | None) -> Iterator[Finding]:
    check = "url"
    try:
        with closing(ApiClient(url, namespace=DEFAULT_NAMESPACE, timeout=_SERVER_TIMEOUT_SECONDS)) as api:
            redis = api.readiness()["redis"]
            yield Finding(
                check, "warning" if redis == "down" else "ok", f"{api.url} is ready. Redis is {redis}."
            )
            check = "token"
            rights = "read, but not to share what it tunes" if api.is_read_only() else "read and write"
            yield Finding(check, "ok", f"the server allows this machine to {rights}.")
            check = "namespace"
            api.namespace = check_name("namespace", namespace)
            yield _check_namespace(api, kind, tag)
    except TunecacheError as error:
        # A valid token may be forbidden one namespace, which the check of the namespace reports.
        if isinstance(error, AccessDeniedError) and check != "namespace":
            check = "token"
        yield Finding(check, "error", str(error))


def _check_namespace(api: ApiClient, kind: str | None, tag: str | None) -> Finding:
    name = api.namespace
    try:
        version = api.get_namespace()["version"]
    except NotFoundError:
        return Finding(
            "namespace", "warning", f"{name} does not exist yet. If it should, check TUNECACHE_NAMESPACE."
        )
    with suppress(TunecacheError):  # An older server has no statistics.
        if refused := api.get_statistics()["refused"]:
            advice = "Invalidate entries, or raise TUNECACHE_QUOTAS on the server."
            return Finding(
                "namespace", "warning", f"{name} has refused {refused:,} entries in 24 hours. {advice}"
            )
    if not api.list_entries({"kind": kind, "limit": 1})["entries"]:
        missing = f"entries of kind {kind}, which this JAX needs" if kind else "entries"
        return Finding(
            "namespace", "warning", f"{name} has no {missing}. Warm it with `tunecache run --warm`."
        )
    has_variants = kind is not None and registry.named(kind).has_variants
    if has_variants and not api.list_changes({"toolchain": tag, "limit": 1})["toolchain_known"]:
        advice = f"Warm it with `tunecache run --warm`, or push this JAX's files with `--toolchain {tag}`."
        return Finding(
            "namespace",
            "warning",
            f"{name} has nothing tagged with this toolchain, so the newest variants are used. {advice}",
        )
    return Finding("namespace", "ok", f"{name} is at version {version}, and has entries.")


def _check_directory(url: str, namespace: str) -> Finding:
    try:
        # An invalid name is reported by the check of the namespace.
        path = slots.namespace_directory(
            os.environ, namespace if NAME.fullmatch(namespace) else DEFAULT_NAMESPACE
        )
        with tempfile.TemporaryFile(dir=path, buffering=0) as probe:
            probe.write(b"\n")
    except OSError as error:
        return Finding(
            "directory",
            "error",
            f"{error.filename}: {error.strerror}. Set TUNECACHE_DIR to one that you can write.",
        )
    mounts = Path("/proc/self/mounts")
    file_system = (
        file_system_of(path.resolve(), mounts.read_text(errors="replace")) if mounts.exists() else ""
    )
    if file_system.startswith(_NETWORK_FILE_SYSTEMS):
        return Finding(
            "directory",
            "warning",
            f"{path} is on {file_system}, where locks are unreliable and small files slow. "
            "Set TUNECACHE_DIR to a local disk.",
        )
    return _check_waiting_results(path, url)


def _check_waiting_results(path: Path, url: str) -> Finding:
    results = outbox.Outbox(path)
    waiting = results.waiting(identity.token_id())
    if foreign_batches := len(results.all_batches()) - len(waiting):
        return Finding(
            "directory",
            "warning",
            f"{path} holds the waiting results of jobs that had another token ({foreign_batches:,} in all). "
            "Only a run with that token uploads them. If it is gone, delete the outbox folders there.",
        )
    this_server = identity.server_id(url)
    for_other_urls = 0
    for batch_path in waiting:
        with suppress(FileNotFoundError):  # A run may be uploading it.
            batch = outbox.load(batch_path)
            if batch and batch.job.server not in (this_server, None):
                for_other_urls += 1
    if for_other_urls:
        return Finding(
            "directory",
            "warning",
            f"{path} holds the waiting results of jobs that had another URL ({for_other_urls:,} in all). "
            "A run with that URL uploads them. If the URL was wrong, delete the outbox folders there.",
        )
    if waiting:
        return Finding(
            "directory",
            "ok",
            f"{path} is writable. The next run will upload the waiting results of earlier jobs "
            f"(in {len(waiting):,} of its files).",
        )
    if recovery.has_killed_jobs(path):
        return Finding(
            "directory",
            "ok",
            f"{path} is writable. The next run will upload what a killed job has left there.",
        )
    return Finding("directory", "ok", f"{path} is writable.")


def file_system_of(path: Path, mounts: str) -> str:
    """Return the type of the file system that holds `path`, given the text of /proc/self/mounts."""
    file_system = ""
    deepest = -1
    for line in mounts.splitlines():
        _, escaped, mount_type, *_ = line.split(" ")
        mount_point = Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), escaped))
        if path.is_relative_to(mount_point) and len(mount_point.parts) >= deepest:
            file_system = mount_type
            deepest = len(mount_point.parts)
    return file_system
