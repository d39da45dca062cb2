"""Checks a build machine's setup, and suggests fixes."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from tunecache.agent.command import Command
from tunecache.agent.local import folders, outbox, records
from tunecache.agent.local.state import LocalState
from tunecache.agent.remote import server_id, token_id
from tunecache.agent.xla.flags import UserFlags
from tunecache.client import artifacts
from tunecache.client.api import ApiClient
from tunecache.client.trust import why_code_is_not_loaded
from tunecache.core.defaults import DEFAULT_NAMESPACE, DEFAULT_URL
from tunecache.core.errors import AccessDeniedError, NotFoundError, TunecacheError, excerpt
from tunecache.core.sizes import format_bytes
from tunecache.core.validation import NAME, check_name
from tunecache.kinds import registry
from tunecache.plugins.bootstrap.frameworks import PLUGINS_VARIABLE, PluginSelection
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
    installed = detection.detect(
        command or ["python"], os.environ, PluginSelection(os.environ), _PYTHON_START_SECONDS
    )()
    detected = installed.toolchain
    kind = UserFlags({}).kind(detected.jax) if detected else None
    try:
        flags = UserFlags(os.environ)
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


def _check_jax(installed: Command, kind: str | None, command: Sequence[str]) -> Iterator[Finding]:
    if installed.failure:
        yield Finding("jax", "error", f"{installed.failure}.")
    elif installed.toolchain:
        yield Finding(
            "jax", "ok", f"the toolchain is {installed.toolchain.tag}, whose entries are of kind {kind}."
        )
    elif command and not shutil.which(command[0]):
        yield Finding("jax", "error", f"there is no command {command[0]}.")
    elif not installed.frameworks:
        advice = "Activate its environment, or name its Python: tunecache doctor -- PATH/bin/python."
        yield Finding("jax", "warning", f"no JAX was found. {advice}")


def _check_plugins(installed: Command) -> Iterator[Finding]:
    selection = PluginSelection(os.environ)
    turned_off = [plugin for plugin in installed.frameworks if plugin not in selection.plugins]
    if turned_off:
        message = (
            f"{PLUGINS_VARIABLE} is {excerpt(selection.setting)}, which turns off {', '.join(turned_off)}."
        )
        yield Finding("plugins", "warning", message)
    elif installed.frameworks:
        yield Finding(
            "plugins", "ok", f"`tunecache run` can share the results of {', '.join(installed.frameworks)}."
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
            check = "artifacts"
            yield _check_artifacts(api, url)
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
    if refused := api.get_statistics()["refused"]:
        advice = "Invalidate entries, or raise TUNECACHE_QUOTAS on the server."
        return Finding(
            "namespace", "warning", f"{name} has refused {refused:,} entries in 24 hours. {advice}"
        )
    if not api.list_entries({"kind": kind, "limit": 1})["entries"]:
        # A fleet that compiles for CPUs may have nothing to tune.
        if api.get_artifact_totals()["artifacts"] and not api.list_entries({"limit": 1})["entries"]:
            return Finding("namespace", "ok", f"{name} has compiled code, and no tuning results.")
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


def _check_artifacts(api: ApiClient, url: str | None) -> Finding:
    totals = api.get_artifact_totals()
    problem = totals["reason"] or totals["storage_error"]
    if not problem and (distrust := why_code_is_not_loaded(url, os.environ.get("TUNECACHE_TOKEN"))):
        problem = f"{distrust}."
    if problem:
        return Finding("artifacts", "warning", f"jobs load no shared compiled code, because {problem}")
    used = f"{format_bytes(totals['bytes'])} of {format_bytes(totals['limit_bytes'])}"
    if artifacts.find(api, ()).can_publish:
        return Finding("artifacts", "ok", f"jobs load and share compiled code. It takes {used}.")
    # Most machines should not publish, so this is a problem only if nothing else does.
    message = "jobs load compiled code, but share it only with a token of the role publish."
    if not totals["artifacts"]:
        return Finding("artifacts", "warning", f"{message} {api.namespace} has none yet.")
    return Finding("artifacts", "ok", f"{message} It takes {used}.")


def _check_directory(url: str, namespace: str) -> Finding:
    # An invalid name is reported by the check of the namespace.
    namespace = namespace if NAME.fullmatch(namespace) else DEFAULT_NAMESPACE
    warnings: list[str] = []
    with closing(LocalState(namespace, _SERVER_TIMEOUT_SECONDS, warnings.append)) as local:
        if error := local.obstacle:
            advice = "Set TUNECACHE_DIR to one that you can write."
            return Finding("directory", "error", f"{error.filename}: {error.strerror}. {advice}")
        path = local.require_folder().root
        waiting = outbox.counts(local.database)
    if warnings or not folders.has_room(path, size=0):
        return Finding("directory", "warning", next(iter(warnings), f"the disk of {path} is nearly full."))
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
    return _check_waiting_results(path, waiting, url)


def _check_waiting_results(path: Path, waiting: Mapping[tuple[str, str], int], url: str) -> Finding:
    tokens, servers = (token_id(), outbox.UNKNOWN), (server_id(url), outbox.UNKNOWN)
    others = {
        "token": sum(count for (token, _), count in waiting.items() if token not in tokens),
        "URL": sum(count for (_, server), count in waiting.items() if server not in servers),
    }
    for setting, count in others.items():
        if count:
            return Finding(
                "directory",
                "warning",
                f"{path} holds the waiting results of jobs that had another {setting} ({count:,} in all). "
                f"Only a run with that {setting} uploads them, and only if it may write. "
                "To drop them, delete that folder.",
            )
    message = f"{path} is writable."
    if waiting:
        message += f" It holds the waiting results of earlier jobs ({sum(waiting.values()):,} in all)."
        message += " The next run uploads them if this token may write. Otherwise only this machine has them."
    elif any(any(folder.glob(f"*/{records.OPEN_RECORDS}")) for folder in folders.free_job_folders(path)):
        message += " The next run will upload what a killed job has left there."
    return Finding("directory", "ok", message)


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
